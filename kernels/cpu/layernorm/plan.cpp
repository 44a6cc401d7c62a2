#include "kernels/cpu/planning.h"

namespace plumbline::cpu {

template <>
Plan plan_kernel(const Machine& machine, const LayerNormParams& p) {
  const bool stream = should_stream(*machine.target, {p.out}, p.out.width());
  return plan_rows(machine, p, "layernorm", p.out, {.stream = stream});
}

}  // namespace plumbline::cpu
