#include <algorithm>
#include <cstdlib>
#include <utility>

#include "harness/backends/built_in.h"
#include "harness/backends/host_device.h"
#include "harness/base/input_error.h"

namespace plumbline {
namespace {

class CpuKernel : public Kernel {
 public:
  explicit CpuKernel(cpu::Plan plan) : plan_(std::move(plan)) {}

  KernelInfo info() const override {
    return {.name = plan_.name,
            .rounding = plan_.rounding,
            .workspace_bytes = plan_.workspace_bytes,
            .batch_invariant = plan_.batch_invariant};
  }
  void run(void* workspace) override { plan_.run(workspace); }

 private:
  cpu::Plan plan_;
};

class CpuBackend : public Backend {
 public:
  explicit CpuBackend(std::function<cpu::Plan(const Op&)> planner) : planner_(std::move(planner)) {}

  std::string name() const override { return "cpu"; }
  Device& device() override { return host_device(); }

  std::optional<std::string> refusal(const Op& op) const override {
    if (dtype_of(op) == DType::f64) return "the CPU kernels have no fp64";
    return std::nullopt;
  }
  std::unique_ptr<Kernel> plan(const Op& op) override {
    return std::make_unique<CpuKernel>(planner_(op));
  }

 private:
  std::function<cpu::Plan(const Op&)> planner_;
};

}  // namespace

std::shared_ptr<Backend> cpu_backend_with(std::function<cpu::Plan(const Op&)> planner) {
  return std::make_shared<CpuBackend>(std::move(planner));
}

std::shared_ptr<Backend> make_cpu_backend() {
  const char* variable = std::getenv("PLUMBLINE_CPU_ISA");
  const std::string chosen = variable != nullptr ? variable : "";
  const std::vector<std::string> known = cpu::instruction_sets();
  if (!chosen.empty() && std::ranges::find(known, chosen) == known.end()) {
    throw InputError("PLUMBLINE_CPU_ISA: " + unknown_name("instruction set", chosen, known));
  }
  return cpu_backend_with([chosen](const Op& op) { return cpu::plan(op, chosen); });
}

}  // namespace plumbline
