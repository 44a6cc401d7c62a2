#include "kernels/cpu/plan.h"

#include <omp.h>

#include <stdexcept>

#include "kernels/cpu/planning.h"

namespace plumbline::cpu {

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

Plan plan_runs(const Machine& machine, const RowWork& work,
               const std::function<void(const RowRun&)>& kernel) {
  WorkspaceLayout layout;
  const auto constants = layout.add(work.constants);
  const auto scratch = layout.add(work.scratch, machine.threads);
  const auto run = [=](void* workspace) {
    if (work.prepare) work.prepare(constants.in(workspace), scratch.in(workspace));
    for_each_run(
        machine.threads, work.rows, work.row_bytes, [&](int64_t begin, int64_t end, int i) {
          kernel({begin, end, work.stream, constants.in(workspace), scratch.in(workspace, i)});
          if (work.stream) machine.target->finish_streaming();
        });
  };
  const int64_t bytes = work.constants + work.scratch > 0 ? layout.bytes() : 0;
  return {.name = work.name, .workspace_bytes = bytes, .batch_invariant = true, .run = run};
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
