#include "kernels/cpu/planning.h"

namespace plumbline::cpu {

template <>
Plan plan_kernel(const Machine& machine, const GatedActivationBackwardParams& p) {
  if (p.activation > Activation::relu) throw std::out_of_range("no such activation");
  return plan_rows(machine, p, "gated_backward", p.gate);
}

}  // namespace plumbline::cpu
