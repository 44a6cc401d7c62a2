#include "kernels/cpu/planning.h"

namespace plumbline::cpu {

template <>
Plan plan_kernel(const Machine& machine, const OutputGateParams& p) {
  return plan_rows(machine, p, p.weight ? "gated_norm" : "output_gate", p.out);
}

}  // namespace plumbline::cpu
