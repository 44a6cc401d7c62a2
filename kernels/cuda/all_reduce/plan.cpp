#include "kernels/cuda/all_reduce/args.h"
#include "kernels/cuda/planning.h"

namespace plumbline::cuda {

template <>
Plan plan_op(Runtime& runtime, const AllReduceParams& p, ProductPath) {
  return launch_by_chunks(runtime, "all_reduce", all_reduce_kernel, p.out,
                          all_wide({p.parts, p.out}),
                          {rows_of(p.parts), rows_of(p.out), as_int(p.parts.shape[1])});
}

}  // namespace plumbline::cuda
