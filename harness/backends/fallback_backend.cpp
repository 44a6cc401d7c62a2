#include "harness/backends/fallback_backend.h"

#include <fmt/format.h>

#include <algorithm>
#include <utility>

#include "harness/backends/registry.h"
#include "harness/base/input_error.h"
#include "harness/cases/op_module.h"

namespace plumbline {
namespace {

class AttributedKernel : public Kernel {
 public:
  AttributedKernel(const Backend& owner, std::unique_ptr<Kernel> kernel)
      : owner_(owner.name()), kernel_(std::move(kernel)) {}

  KernelInfo info() const override {
    KernelInfo info = kernel_->info();
    info.name = owner_ + ":" + info.name;
    return info;
  }
  void read_lengths() override { kernel_->read_lengths(); }
  void prepare() override { kernel_->prepare(); }
  void run(void* workspace) override { kernel_->run(workspace); }
  void collect() override { kernel_->collect(); }

 private:
  std::string owner_;
  std::unique_ptr<Kernel> kernel_;
};

class FallbackBackend : public Backend {
 public:
  FallbackBackend(std::shared_ptr<Backend> primary, std::shared_ptr<Backend> rest)
      : primary_(std::move(primary)), rest_(std::move(rest)) {}

  std::string name() const override { return primary_->name(); }
  Device& device() override { return primary_->device(); }
  bool is_peer() const override { return primary_->is_peer(); }
  bool runs_whole_layer() const override { return primary_->runs_whole_layer(); }
  std::unique_ptr<Kernel> plan_layer(const WholeLayer& layer) override {
    return primary_->plan_layer(layer);
  }

  std::optional<std::string> refusal(const Op& op) const override {
    // A fused op that fell back would take the primary's own op with it. Refused, it stays unfused.
    if (const auto part = swallowed_op(op)) {
      return fmt::format("fusing would bypass its {} kernel", *part);
    }
    return sliced(op) ? primary_->refusal(piece_of(op).value()) : owner(op).refusal(op);
  }

  std::unique_ptr<Kernel> plan(const Op& op) override {
    used_primary_ |= primary_->implements(name_of(op));
    return std::make_unique<AttributedKernel>(
        owner(op), sliced(op) ? module_of(op).plan_pieces(*primary_, op) : owner(op).plan(op));
  }

  bool used_primary() const { return used_primary_; }

 private:
  Backend& owner(const Op& op) const {
    return primary_->implements(name_of(op)) ? *primary_ : *rest_;
  }

  std::optional<std::string_view> swallowed_op(const Op& op) const {
    const std::string_view part = module_of(op).fused_op ? module_of(op).fused_op(op) : "";
    const bool falls_back = !primary_->implements(name_of(op));
    if (part.empty() || !falls_back || !primary_->implements(part)) return std::nullopt;
    return part;
  }

  bool sliced(const Op& op) const {
    return piece_of(op) && primary_->implements(name_of(op)) && primary_->refusal(op);
  }

  std::shared_ptr<Backend> primary_;
  std::shared_ptr<Backend> rest_;
  bool used_primary_ = false;
};

}  // namespace

std::shared_ptr<Backend> with_fallback(const std::shared_ptr<Backend>& primary,
                                       const std::string& fallback) {
  const auto implemented = [&](const std::string& op) { return primary->implements(op); };
  if (std::ranges::all_of(op_names(), implemented)) return primary;

  const DeviceInfo device = primary->device().info();
  const std::string name = !fallback.empty() ? fallback : device.host_memory ? "cpu" : "cuda";
  const std::shared_ptr<Backend> rest =
      open_backends(name, {device.emulated_arch, !device.timed}).front();
  const DeviceInfo other = rest->device().info();
  if (other.name != device.name && !(other.host_memory && device.host_memory)) {
    throw InputError(fmt::format("the fallback {} runs on {}, but {} runs on {}", name, other.name,
                                 primary->name(), device.name));
  }
  return std::make_shared<FallbackBackend>(primary, rest);
}

bool only_fell_back(const Backend& backend) {
  const auto* both = dynamic_cast<const FallbackBackend*>(&backend);
  return both != nullptr && !both->used_primary();
}

}  // namespace plumbline
