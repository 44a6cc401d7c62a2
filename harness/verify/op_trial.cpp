#include "harness/verify/op_trial.h"

#include <fmt/format.h>

#include <algorithm>

#include "harness/backends/host_device.h"
#include "harness/ops/cache_cases.h"
#include "harness/verify/oracle.h"
#include "harness/verify/staged_op.h"
#include "reference/reference.h"

namespace plumbline {
namespace {

// What the reference holds for a backward op beyond its usual: a KV head's operands in fp64, and
// for each of some 40 tokens, its share of the key or weight gradients.
double gradient_reference_bytes(const Op& op) {
  const auto own_rows = [&](const TensorView& gradient) {
    return 80 * static_cast<double>(gradient.elements()) *
           std::min(1.0, 40 / static_cast<double>(reference::token_count(op)));
  };
  if (const auto* linear = std::get_if<LinearBackwardParams>(&op)) return own_rows(linear->dweight);
  const auto* attention = std::get_if<AttentionBackwardParams>(&op);
  if (attention == nullptr) return 0;
  const int64_t head_elements = (attention->q.elements() + attention->k.elements()) /
                                (attention->k.shape[0] * attention->k.shape[2]);
  return 2 * own_rows(attention->dk) + 128 * static_cast<double>(head_elements);
}

class OpWorkload : public Workload {
 public:
  OpWorkload(Case c, uint64_t seed) : case_(std::move(c)), seed_(seed) {}

  std::optional<std::string> refusal(Backend& backend) const override {
    const Op layout = layout_of(case_);
    if (auto reason = backend.refusal(layout)) return reason;
    const auto bytes = static_cast<double>(footprint_bytes(layout));
    // A few tokens read few of the experts, so it takes several copies of them all to stay cold.
    if (std::holds_alternative<ExpertsParams>(layout)) {
      const int64_t copies =
          cold_copies(backend.device(), static_cast<int64_t>(work_of(layout).bytes()));
      return memory_refusal(backend.device(), static_cast<double>(copies) * bytes, 2.5 * bytes);
    }
    // The reference holds some twenty fp64 numbers for each key of a block of 48 queries.
    const auto* attention = std::get_if<AttentionParams>(&layout);
    const int64_t scores =
        attention == nullptr ? 0 : std::min<int64_t>(48, attention->q.rows()) * attention->slots();
    // A served cache is made from fp32 keys and values, as many as if it had no ring.
    const double unquantised =
        attention != nullptr && case_.workload == kCachedAttention
            ? 8 * static_cast<double>(attention->q.shape[0] * attention->slots()) *
                  static_cast<double>(attention->k.shape[2] * attention->k.width())
            : 0;
    return memory_refusal(backend.device(), bytes,
                          2.5 * bytes + gradient_reference_bytes(layout) + unquantised +
                              160 * static_cast<double>(scores));
  }

  Work work() override { return work_of(first().op()); }
  std::optional<double> cache_error() override {
    if (case_.workload == kCachedAttention && !cache_error_)
      cache_error_ = plumbline::cache_error(case_, std::get<AttentionParams>(first().op()), seed_);
    return cache_error_;
  }
  std::unique_ptr<Trial> trial(Backend& backend) override;

  Oracle& first() {
    if (!first_) first_.emplace(case_, seed_);
    return *first_;
  }

  // Other inputs for the same weights.
  Oracle& second() {
    if (!second_) {
      Problem problem = make_problem(case_, ~seed_);
      for_each_tensor(problem.op, [&](std::string_view name, TensorView& view, Role role) {
        if (role == Role::weight) view = operand(first().op(), name);
      });
      second_.emplace(std::move(problem), ~seed_, rope_of_case(case_));
    }
    return *second_;
  }

 private:
  Case case_;
  uint64_t seed_;
  std::optional<Oracle> first_;
  std::optional<Oracle> second_;
  std::optional<double> cache_error_;
};

class OpTrial : public Trial {
 public:
  OpTrial(OpWorkload& workload, Backend& backend) : workload_(workload), backend_(backend) {
    copies_.emplace_back(backend, workload.first().op());
    info_ = copies_[0].kernel().info();
  }

  std::string kernel() const override { return info_.name; }

  int64_t state_bytes() const override {
    const auto* attention = std::get_if<AttentionParams>(&workload_.first().op());
    const int64_t cache = attention == nullptr
                              ? 0
                              : 2 * (attention->k.elements() * size_of(attention->k.dtype) +
                                     std::min(attention->k_scales.elements() * size_of(DType::f32),
                                              attention->k_scales.span_bytes()));
    return cache + info_.workspace_bytes + info_.private_bytes;
  }

  Finding check() override {
    copies_[0].run();
    return workload_.first().judge_run(copies_[0]);
  }

  void prepare_timing() override {
    const Op& op = workload_.first().op();
    const int64_t count = cold_copies(backend_.device(), static_cast<int64_t>(work_of(op).bytes()));
    copies_[0].load(op);
    while (std::ssize(copies_) < count) copies_.emplace_back(backend_, op);
    workspace_ = backend_.device().allocate(std::max<int64_t>(info_.workspace_bytes, 1));
  }

  void run() override { copies_[runs_++ % copies_.size()].kernel().run(workspace_.get()); }

  Finding check_timed() override {
    if (runs_ == 0) run();
    StagedOp& last = copies_[(runs_ - 1) % copies_.size()];
    return timed_then_fresh(workload_.first().judge_run(last), [&] {
      last.load(workload_.second().op());
      last.run();
      return workload_.second().judge_run(last);
    });
  }

 private:
  OpWorkload& workload_;
  Backend& backend_;
  std::vector<StagedOp> copies_;
  KernelInfo info_;
  DeviceMemory workspace_;
  size_t runs_ = 0;
};

std::unique_ptr<Trial> OpWorkload::trial(Backend& backend) {
  return std::make_unique<OpTrial>(*this, backend);
}

}  // namespace

std::unique_ptr<Workload> make_op_workload(const Case& c, uint64_t seed) {
  return std::make_unique<OpWorkload>(c, seed);
}

Finding check_problem(Backend& backend, const Problem& problem) {
  StagedOp staged(backend, problem.op);
  staged.run();
  return Oracle(problem, 0).judge_run(staged);
}

std::optional<std::string> memory_refusal(Device& device, double device_bytes, double host_bytes) {
  const auto shortage = [](const DeviceInfo& info, double bytes) -> std::optional<std::string> {
    const auto free = static_cast<double>(info.memory_bytes);
    if (bytes <= free) return std::nullopt;
    return fmt::format("too big for memory: needs about {:.3g} GB on {}, and {:.3g} GB are free",
                       bytes / 1e9, info.name, free / 1e9);
  };
  const DeviceInfo info = device.info();
  if (info.host_memory || !info.timed)
    return shortage(host_device().info(), device_bytes + host_bytes);
  if (auto reason = shortage(info, device_bytes)) return reason;
  return shortage(host_device().info(), host_bytes);
}

Finding timed_then_fresh(Finding timed, const std::function<Finding()>& run_fresh) {
  if (!timed.passed) {
    timed.reason = "while timed: " + timed.reason;
    return timed;
  }
  Finding fresh = run_fresh();
  if (fresh.passed) return timed;
  fresh.reason = "on fresh inputs in the same buffers: " + fresh.reason;
  return fresh;
}

int64_t cold_copies(Device& device, int64_t bytes) {
  constexpr int64_t kMostCopies = 4096;
  return std::min(kMostCopies,
                  3 * device.info().last_level_cache_bytes / std::max<int64_t>(bytes, 1) + 1);
}

}  // namespace plumbline
