#include "kernels/cuda/layernorm/args.h"
#include "kernels/cuda/planning.h"

namespace plumbline::cuda {

template <>
Plan plan_op(Runtime& runtime, const LayerNormParams& p, ProductPath) {
  using Args = LayerNormArgs;
  const bool wide = all_wide({p.x, p.out, p.weight, p.bias});
  const int chunks = chunks_in(p.x.width(), p.x.dtype, wide);
  // A short row still gets 8 threads, so that their accesses cover whole 128-byte lines.
  const int row_threads = std::max(threads_for(chunks, Args::kHeldChunks, Args::kMaxThreads),
                                   threads_for(chunks, 1, 8));
  const Args args = {.x = rows_of(p.x),
                     .out = rows_of(p.out),
                     .weight = p.weight.data,
                     .bias = p.bias.data,
                     .rows = as_int(p.x.rows()),
                     .heads = p.x.rank == 3 ? as_int(p.x.shape[1]) : 1,
                     .chunks = chunks,
                     .row_threads = row_threads,
                     .eps = p.eps};
  const int threads = std::max(row_threads, 128);
  return one_launch(
      runtime, kernel_name("layernorm", p.x.dtype, wide), layernorm_kernel(p.x.dtype, wide),
      {ceil_div(args.rows, threads / row_threads), threads, Args::kSharedBytes}, args);
}

}  // namespace plumbline::cuda
