#include "kernels/cpu/planning.h"

namespace plumbline::cpu {

template <>
Plan plan_kernel(const Machine& machine, const ScaleBackwardParams& p) {
  return plan_rows(machine, p, "scale_backward", p.dx);
}

}  // namespace plumbline::cpu
