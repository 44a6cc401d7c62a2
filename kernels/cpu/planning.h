#pragma once

// What the ops' folders plan with.

#include "kernels/cpu/plan.h"
#include "kernels/cpu/tasks.h"
#include "kernels/cpu/tensor_access.h"
#include "kernels/cpu/workspace.h"

namespace plumbline::cpu {

// What a plan will run on. The target must outlive the plan.
struct Machine {
  const Target* target;
  int threads;
  bool onednn;  // whether products may go to oneDNN, which picks its own instruction set

  std::string kernel_name(std::string_view kernel, DType dtype) const;
  bool uses_pairs(DType dtype) const { return target->pairs && dtype == DType::bf16; }
  // Pairs on vectors, which unlike AMX's tiles take any depth and need no packed rows.
  bool uses_vector_pairs(DType dtype) const {
    return uses_pairs(dtype) && target->pair_cells.key_step == target->pair_cells.tile_rows;
  }
  const CellFunctions& cells(DType dtype) const {
    return uses_pairs(dtype) ? target->pair_cells : target->widening(dtype);
  }
};

// Throws std::invalid_argument if the host lacks it; the fastest if the name is empty.
const Target& host_target(std::string_view name);

// Picks the kernel for a valid op.
Plan plan_on(const Machine& machine, const Op& op);

// The same for one kind of op, whose folder specialises it.
template <class Params>
Plan plan_kernel(const Machine& machine, const Params& params);

// An op whose rows are independent.
struct RowWork {
  std::string name;
  int64_t rows = 0;
  int64_t row_bytes = 0;  // what one costs
  bool stream = false;
  int64_t scratch = 0, constants = 0;  // the floats of a RowRun's two arrays
  std::function<void(float* constants, float* scratch)> prepare;  // before any run; it may throw
};

Plan plan_runs(const Machine& machine, const RowWork& work,
               const std::function<void(const RowRun&)>& kernel);

// The same for the RowKernel in an op's folder, on rows like those of `rows`.
template <class Params>
Plan plan_rows(const Machine& machine, const Params& params, std::string_view name,
               const TensorView& rows, RowWork work = {}) {
  work.name = machine.kernel_name(name, rows.dtype);
  work.rows = rows.rows();
  work.row_bytes = row_bytes(rows);
  return plan_runs(machine, work,
                   std::bind_front(machine.target->find<RowKernel<Params>>(rows.dtype), params));
}

// The base of a kernel that keeps its tiling in a class.
class TiledKernel {
 public:
  int64_t workspace_bytes() const { return layout_.bytes(); }

 protected:
  explicit TiledKernel(const Machine& machine)
      : target_(*machine.target), threads_(machine.threads) {}

  const Target& target_;
  int threads_;
  WorkspaceLayout layout_;
};

}  // namespace plumbline::cpu
