#include "kernels/cpu/planning.h"

namespace plumbline::cpu {

template <>
Plan plan_kernel(const Machine& machine, const HadamardParams& p) {
  const bool stream = should_stream(*machine.target, {p.out}, p.out.width());
  return plan_rows(machine, p, "hadamard", p.out,
                   {.stream = stream, .scratch = round_up(p.x.width(), kMaxLanes)});
}

}  // namespace plumbline::cpu
