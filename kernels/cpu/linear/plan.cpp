#include "kernels/cpu/linear/kernels.h"

namespace plumbline::cpu {

template <>
Plan plan_kernel(const Machine& machine, const LinearParams& params) {
  if (!params.matrix().is_dense()) {
    if (auto plan = plan_integer(machine, params)) return *plan;
    if (auto plan = plan_fp8_gemv(machine, params)) return *plan;
    return plan_gemm(machine, params);
  }
  if (params.x.rows() < kFewestPanelRows && params.x.width() >= machine.target->chunk()) {
    return plan_gemv(machine, params);
  }
  // oneDNN's batch-reduce kernels serve AVX-512 and AMX. Its others are slower than ours.
  if (machine.onednn) {
    if (auto plan = plan_onednn(params, "brg")) return *plan;
  }
  return plan_gemm(machine, params);
}

}  // namespace plumbline::cpu
