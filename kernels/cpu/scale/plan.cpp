#include "kernels/cpu/planning.h"

namespace plumbline::cpu {

template <>
Plan plan_kernel(const Machine& machine, const ScaleParams& p) {
  const bool stream = should_stream(*machine.target, {p.out}, p.out.width());
  return plan_rows(machine, p, "scale", p.out, {.stream = stream});
}

}  // namespace plumbline::cpu
