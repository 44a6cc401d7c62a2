#include "kernels/cuda/gated_activation/args.h"
#include "kernels/cuda/planning.h"

namespace plumbline::cuda {

template <>
Plan plan_op(Runtime& runtime, const AddParams& p, ProductPath path) {
  if (has_wide_residual(p)) return make_plan(runtime, as_sum_alone(p), path);
  return launch_by_chunks(
      runtime, "add", elementwise_kernel, p.out, all_wide({p.a, p.b, p.out}),
      {.a = rows_of(p.a), .b = rows_of(p.b), .out = rows_of(p.out), .add = true});
}

}  // namespace plumbline::cuda
