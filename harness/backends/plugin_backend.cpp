#include "harness/backends/plugin_backend.h"

#include <fmt/format.h>

#include <algorithm>
#include <set>
#include <stdexcept>

#include "harness/backends/cuda_loader.h"
#include "harness/backends/host_device.h"
#include "harness/backends/plugin_op.h"
#include "harness/backends/registry.h"
#include "harness/base/input_error.h"
#include "harness/base/rounding_names.h"
#include "harness/base/text.h"

namespace plumbline {
namespace {

DLDeviceType device_type_of(const PlumblineKernel& kernel) {
  return kernel.device == kDLCUDA ? kDLCUDA : kDLCPU;
}

Rounding plugin_rounding(const char* text) {
  return text == nullptr ? kEagerRounding : parse_rounding(text);
}

bool plugin_lists(const PlumblineKernel& kernel, std::string_view word) {
  std::string list = kernel.accepts == nullptr ? "" : kernel.accepts;
  std::ranges::replace_if(
      list, [](char letter) { return letter == ',' || letter == '+'; }, ' ');
  return has_word(list, word);
}

bool plugin_accepts(const PlumblineKernel& kernel, const Op& op, const std::string& operand) {
  return plugin_lists(kernel, operand) ||
         (plugin_lists(kernel, "*") && std::ranges::count(kOptInOperands, operand) == 0 &&
          !has_word(module_of(op).opt_in, operand) && format_named(operand) == nullptr);
}

class PluginKernel : public Kernel {
 public:
  PluginKernel(const PlumblineKernel& entry, const Op& op, Device& device)
      : entry_(entry), device_(device), op_(op, device_type_of(entry)) {
    PlumblinePlan plan{.name = entry.op, .rounding = entry.rounding};
    if (entry.plan != nullptr) throw_failure(entry.plan(op_.get(), &plan));
    state_ = {plan.state, [release = entry.release](void* state) {
                if (release != nullptr) release(state);
              }};
    if (plan.workspace_bytes < 0) throw std::runtime_error("it asks for a negative workspace");
    call_ = {.op = op_.get(), .state = plan.state, .stream = device.stream()};
    info_ = {.name = plan.name == nullptr ? entry.op : plan.name,
             .rounding = plugin_rounding(plan.rounding),
             .workspace_bytes = plan.workspace_bytes,
             .private_bytes = plan.private_bytes,
             .batch_invariant = plan.batch_invariant != 0,
             .has_untimed_steps = entry.prepare != nullptr || entry.collect != nullptr};
  }

  KernelInfo info() const override { return info_; }
  void prepare() override { invoke(entry_.prepare, nullptr); }
  void run(void* workspace) override { invoke(entry_.run, workspace); }
  void collect() override { invoke(entry_.collect, nullptr); }

 private:
  // The device may know better what went wrong.
  void throw_failure(const char* message) {
    if (message == nullptr) return;
    const std::string said = message;
    device_.synchronize();
    throw std::runtime_error(said);
  }

  void invoke(const char* (*function)(const PlumblineCall*), void* workspace) {
    call_.workspace = workspace;
    if (function != nullptr) throw_failure(function(&call_));
  }

  PlumblineKernel entry_;
  Device& device_;
  MarshalledOp op_;
  std::shared_ptr<void> state_;
  PlumblineCall call_{};
  KernelInfo info_;
};

class PluginBackend : public Backend {
 public:
  PluginBackend(std::string name, const std::vector<PlumblineKernel>& kernels,
                const BackendOptions& options)
      : name_(std::move(name)),
        kernels_(kernels),
        device_(open_plugin_device(kernels.front().device == kDLCUDA, options)) {}

  std::string name() const override { return name_; }
  Device& device() override { return *device_; }
  bool is_peer() const override { return kernels_.front().peer != 0; }
  bool implements(std::string_view op) const override { return find(op) != nullptr; }

  bool needs_finite_slots(std::string_view op) const override {
    return implements(op) && plugin_lists(*find(op), kOnlyFiniteSlots);
  }

  std::optional<std::string> refusal(const Op& op) const override {
    const PlumblineKernel* kernel = find(name_of(op));
    if (kernel == nullptr) return fmt::format("it has no {} kernel", name_of(op));
    for (const std::string& operand : optional_operands_in_use(op)) {
      if (!plugin_accepts(*kernel, op, operand))
        return fmt::format("it does not accept {}", operand);
    }
    if (kernel->refuse == nullptr) return std::nullopt;
    Op layout = op;
    for_each_tensor(layout, [](std::string_view, TensorView& view, Role) { view.data = nullptr; });
    const MarshalledOp spelled(layout, device_type_of(*kernel));
    const char* reason = kernel->refuse(spelled.get());
    return reason == nullptr ? std::nullopt : std::optional<std::string>(reason);
  }

  std::unique_ptr<Kernel> plan(const Op& op) override {
    return std::make_unique<PluginKernel>(*find(name_of(op)), op, *device_);
  }

 private:
  const PlumblineKernel* find(std::string_view op) const {
    const auto found = std::ranges::find(kernels_, op, &PlumblineKernel::op);
    return found == kernels_.end() ? nullptr : &*found;
  }

  std::string name_;
  std::vector<PlumblineKernel> kernels_;
  std::shared_ptr<Device> device_;
};

}  // namespace

std::vector<std::string> optional_operands_in_use(const Op& op) {
  const OpModule& module = module_of(op);
  std::vector<std::string> names;
  for_each_tensor(op, [&](std::string_view name, const TensorView& view, Role) {
    // A quantised cache goes by the dtype of its codes, and its scales come with it.
    if (name.starts_with('k') && is_quantised(view.dtype)) names.emplace_back(name_of(view.dtype));
    if (!has_word(module.always_handled, name)) names.emplace_back(name);
  });
  if (module.plugin_feature && !module.plugin_feature(op).empty())
    names.emplace_back(module.plugin_feature(op));
  // A quantised weight goes by its format, and its other parts come with it.
  for_each_scalar(op, [&]<class Scalar>(std::string_view, Scalar value) {
    if constexpr (std::is_same_v<Scalar, FormatId>) {
      if (value != FormatId::implied) names.emplace_back(format_of(value).name);
    }
  });
  const auto defaults = scalars_of(blank_ops()[op.index()]);
  for (const auto& [name, value] : scalars_of(op)) {
    if (!has_word(module.always_handled, name) && value != defaults.at(name))
      names.emplace_back(name);
  }
  return names;
}

std::shared_ptr<Device> open_plugin_device(bool cuda, const BackendOptions& options) {
  if (!cuda) return {std::shared_ptr<void>(), &host_device()};
  if (options.emulate) return {std::shared_ptr<void>(), &emulated_plugin_device(options.cuda_arch)};
  const std::shared_ptr<Backend> owner = open_backends("cuda").front();
  return {owner, &owner->device()};
}

void validate_plugin_kernels(const std::vector<PlumblineKernel>& kernels) {
  const std::vector<std::string> known = op_names();
  std::set<std::string> seen;
  for (const PlumblineKernel& kernel : kernels) {
    const std::string op = kernel.op == nullptr ? "" : kernel.op;
    if (std::ranges::count(known, op) == 0) throw InputError(unknown_name("op", op, known));
    if (!seen.insert(op).second) throw InputError("it has two " + op + " kernels");
    if (kernel.run == nullptr) throw InputError("its " + op + " kernel has no run function");
    if (kernel.device != 0 && kernel.device != kDLCPU && kernel.device != kDLCUDA) {
      throw InputError("the device of its " + op + " kernel is neither kDLCPU nor kDLCUDA");
    }
    if (device_type_of(kernel) != device_type_of(kernels.front()) ||
        (kernel.peer == 0) != (kernels.front().peer == 0)) {
      throw InputError("its kernels differ in `device` or in `peer`");
    }
    plugin_rounding(kernel.rounding);
  }
}

std::shared_ptr<Backend> make_plugin_backend(const std::string& name,
                                             const std::vector<PlumblineKernel>& kernels,
                                             const BackendOptions& options) {
  return std::make_shared<PluginBackend>(name, kernels, options);
}

}  // namespace plumbline
