#include "kernels/cuda/planning.h"
#include "kernels/cuda/scale_backward/args.h"

namespace plumbline::cuda {

template <>
Plan plan_op(Runtime& runtime, const ScaleBackwardParams& p, ProductPath) {
  return launch_by_chunks(runtime, "scale_backward", scale_backward_kernel, p.dx,
                          all_wide({p.x, p.dout, p.dx}),
                          {rows_of(p.x), rows_of(p.dout), rows_of(p.dx), {}, p.factor, p.softcap});
}

}  // namespace plumbline::cuda
