#include "kernels/cuda/cross_entropy_backward/args.h"
#include "kernels/cuda/planning.h"

namespace plumbline::cuda {

template <>
Plan plan_op(Runtime& runtime, const CrossEntropyBackwardParams& p, ProductPath) {
  using Args = CrossEntropyBackwardArgs;
  const DType dtype = p.logits.dtype;
  const bool wide = all_wide({p.logits, p.dlogits});
  const int chunks = chunks_in(p.logits.width(), dtype, wide);
  const int threads = std::max(threads_for(chunks, 4, Args::kMostThreads), 32);
  return one_launch(runtime, kernel_name("cross_entropy_backward", dtype, wide),
                    cross_entropy_backward_kernel(dtype, wide),
                    {p.logits.rows(), threads, Args::kSharedBytes},
                    Args{rows_of(p.logits), rows_of(p.dout), rows_of(p.dlogits),
                         p.targets.as<int32_t>(), chunks, threads});
}

}  // namespace plumbline::cuda
