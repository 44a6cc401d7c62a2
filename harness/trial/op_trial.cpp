#include "harness/trial/op_trial.h"

#include <fmt/format.h>

#include <algorithm>
#include <chrono>

#include "harness/backends/host_device.h"
#include "harness/cases/op_cases.h"
#include "harness/cases/workload_spec.h"
#include "harness/trial/timed_op.h"
#include "reference/reference.h"

namespace plumbline {
namespace {

class OpWorkload : public Workload {
 public:
  OpWorkload(Case c, uint64_t seed) : case_(std::move(c)), seed_(seed) {}

  std::optional<std::string> refusal(Backend& backend) const override {
    const Op layout = layout_of(case_);
    if (auto reason = backend.refusal(layout)) return reason;
    if (case_.text("input") == kNanUnused && backend.needs_finite_slots(name_of(layout)))
      return "it needs the unused slots of a cache to be finite";
    const auto bytes = static_cast<double>(footprint_bytes(layout));
    if (module_of(layout).reads_part_of_weights) {
      const int64_t copies =
          cold_copies(backend.device(), static_cast<int64_t>(work_of(layout).bytes()));
      return memory_refusal(backend.device(), static_cast<double>(copies) * bytes, 2.5 * bytes);
    }
    const auto& more = workload_spec(case_.workload).reference_bytes;
    return memory_refusal(backend.device(), bytes, 3.5 * bytes + (more ? more(layout) : 0));
  }

  Work work() override { return work_of(first().op()); }
  std::optional<double> cache_error() override {
    const auto& measure = workload_spec(case_.workload).cache_error;
    if (measure && !cache_error_) cache_error_ = measure(case_, first().op(), seed_);
    return cache_error_;
  }
  std::unique_ptr<Trial> trial(Backend& backend) override;

  const Case& spec() const { return case_; }
  uint64_t seed() const { return seed_; }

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
      second_.emplace(std::move(problem), ~seed_, origin_of(case_), Depth::screened);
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
  OpTrial(OpWorkload& workload, Backend& backend)
      : workload_(workload),
        backend_(backend),
        staged_(std::in_place, backend, workload.first().op()),
        info_(staged_->kernel().info()) {}

  std::string kernel() const override { return info_.name; }

  bool multiplies_integers() const override {
    return has_any(info_.rounding, kIntegerInputRounding);
  }

  int64_t state_bytes() const override {
    const Op& op = workload_.first().op();
    const auto& kept = module_of(op).state_bytes;
    return (kept ? kept(op) : 0) + info_.workspace_bytes + info_.private_bytes;
  }

  Finding check() override {
    staged_->run();
    const auto start = std::chrono::steady_clock::now();
    Finding finding = workload_.first().judge_run(*staged_);
    const std::chrono::duration<double> taken = std::chrono::steady_clock::now() - start;
    const int64_t tokens = std::min<int64_t>(reference::token_count(workload_.first().op()), 32);
    spot_seconds_ = taken.count() / static_cast<double>(tokens);
    return finding;
  }

  void prepare_timing() override {
    timed_.emplace(backend_, workload_.spec(), workload_.first().op(), std::move(*staged_),
                   workload_.seed(), spot_seconds_);
    staged_.reset();
  }

  int64_t copies() const override { return timed_->copies(); }
  int64_t refresh() override { return timed_->refresh(); }
  void run() override { timed_->run(); }
  bool times_staging() const override { return timed_->times_staging(); }

  Finding check_timed() override {
    Finding timed = timed_->judge();
    if (!timed.passed) return timed;
    Finding other = timed_->judge_other_inputs(workload_.second());
    return other.passed ? timed : other;
  }

 private:
  OpWorkload& workload_;
  Backend& backend_;
  std::optional<StagedOp> staged_;  // until it becomes the first timed copy
  KernelInfo info_;
  std::optional<TimedOp> timed_;
  double spot_seconds_ = 0;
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

std::unique_ptr<Workload> make_workload(const Case& c, uint64_t seed) {
  const auto make = workload_spec(c.workload).make;
  return make != nullptr ? make(c, seed, nullptr) : make_op_workload(c, seed);
}

}  // namespace plumbline
