#include "kernels/cpu/planning.h"

namespace plumbline::cpu {

template <>
Plan plan_kernel(const Machine& machine, const GatedActivationParams& p) {
  if (p.activation > Activation::relu) throw std::out_of_range("no such activation");
  const bool stream = should_stream(*machine.target, {p.out}, p.out.width());
  return plan_rows(machine, p, "gated", p.out, {.stream = stream});
}

}  // namespace plumbline::cpu
