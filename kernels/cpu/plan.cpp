#include "kernels/cpu/plan.h"

#include <omp.h>

#include <stdexcept>

#include "kernels/cpu/planners.h"
#include "kernels/cpu/split_reader.h"

namespace plumbline::cpu {
namespace {

// With fewer rows than this, panels would be mostly padding, and packing would not pay.
constexpr int64_t kFewestPanelRows = 13;

Plan plan_kernel(const Machine& machine, const AttentionParams& params) {
  const int64_t rows_per_kv_head = params.q.shape[1] * params.q.shape[2] / params.k.shape[2];
  const bool few_rows = params.q.shape[1] == 1 || rows_per_kv_head < kFewestPanelRows;
  return few_rows && !params.vanilla && SplitReader::can_read(*machine.target, params)
             ? plan_decode(machine, params)
             : plan_flash(machine, params);
}

Plan plan_kernel(const Machine& machine, const LinearParams& params) {
  if (params.x.rows() < kFewestPanelRows && params.x.width() >= machine.target->chunk()) {
    return plan_gemv(machine, params);
  }
  // oneDNN's batch-reduce kernels serve AVX-512 and AMX. Its others are slower than ours.
  if (machine.onednn) {
    if (auto plan = plan_onednn(params, "brg")) return *plan;
  }
  return plan_gemm(machine, params);
}

}  // namespace

std::string Machine::kernel_name(std::string_view kernel, DType dtype) const {
  return std::string(kernel) + "_" + std::string(target->name) + "_" + std::string(name_of(dtype));
}

const Target& host_target(std::string_view name) {
  std::string known;
  for (const Target& target : host_targets()) {
    if (name.empty() || target.name == name) return target;
    known += (known.empty() ? "" : ", ") + std::string(target.name);
  }
  throw std::invalid_argument("this host cannot run the instruction set '" + std::string(name) +
                              "'; it can run " + known);
}

Plan plan_on(const Machine& machine, const Op& op) {
  return std::visit([&](const auto& params) { return plan_kernel(machine, params); }, op);
}

std::vector<std::string> instruction_sets() {
  std::vector<std::string> names;
  for (const Target& target : host_targets()) names.emplace_back(target.name);
  return names;
}

Plan plan(const Op& op, std::string_view instruction_set) {
  validate(op);
  if (dtype_of(op) == DType::f64) {
    throw std::invalid_argument(std::string(name_of(op)) + ": the CPU kernels have no fp64");
  }
  return plan_on({.target = &host_target(instruction_set),
                  .threads = omp_get_max_threads(),
                  .onednn = instruction_set.empty()},
                 op);
}

}  // namespace plumbline::cpu
