#include "kernels/cuda/planning.h"
#include "kernels/cuda/scale/args.h"

namespace plumbline::cuda {

template <>
Plan plan_op(Runtime& runtime, const ScaleParams& p, ProductPath) {
  const bool uniform = p.weight.elements() == 1;
  return launch_by_chunks(
      runtime, "scale", scale_kernel, p.out,
      all_wide({p.x, p.out, uniform ? TensorView{} : p.weight}),
      {rows_of(p.x), rows_of(p.out), p.weight.data, uniform, {}, p.factor, p.softcap});
}

}  // namespace plumbline::cuda
