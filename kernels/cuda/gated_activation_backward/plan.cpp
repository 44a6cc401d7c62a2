#include "kernels/cuda/gated_activation_backward/args.h"
#include "kernels/cuda/planning.h"

namespace plumbline::cuda {

template <>
Plan plan_op(Runtime& runtime, const GatedActivationBackwardParams& p, ProductPath) {
  return launch_by_chunks(runtime, "gated_backward", gated_backward_kernel, p.gate,
                          all_wide({p.gate, p.up, p.dout, p.dgate, p.dup}),
                          {rows_of(p.gate),
                           rows_of(p.up),
                           rows_of(p.dout),
                           rows_of(p.dgate),
                           rows_of(p.dup),
                           {},
                           p.activation});
}

}  // namespace plumbline::cuda
