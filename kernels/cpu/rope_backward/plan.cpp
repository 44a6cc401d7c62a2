#include "kernels/cpu/rope/plan.h"

namespace plumbline::cpu {

template <>
Plan plan_kernel(const Machine& machine, const RopeBackwardParams& p) {
  return plan_rope(machine, "rope_backward", p.mirrored(), -1);
}

}  // namespace plumbline::cpu
