#include "kernels/cuda/gated_activation/args.h"
#include "kernels/cuda/planning.h"

namespace plumbline::cuda {

template <>
Plan plan_op(Runtime& runtime, const GatedActivationParams& p, ProductPath) {
  return launch_by_chunks(
      runtime, "gated_activation", elementwise_kernel, p.out, all_wide({p.gate, p.up, p.out}),
      {rows_of(p.gate), rows_of(p.up), rows_of(p.out), {}, false, p.activation, !p.up});
}

}  // namespace plumbline::cuda
