#include "kernels/cpu/planning.h"

namespace plumbline::cpu {

template <>
Plan plan_kernel(const Machine& machine, const AddParams& p) {
  if (has_wide_residual(p)) return plan_on(machine, as_sum_alone(p));
  const bool stream = should_stream(*machine.target, {p.out}, p.out.width());
  return plan_rows(machine, p, "add", p.out, {.stream = stream});
}

}  // namespace plumbline::cpu
