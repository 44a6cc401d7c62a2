#include "kernels/cuda/planning.h"
#include "kernels/cuda/rmsnorm_backward/args.h"

namespace plumbline::cuda {

template <>
Plan plan_op(Runtime& runtime, const RmsNormBackwardParams& params, ProductPath) {
  using Args = RmsNormBackwardArgs;
  constexpr int kResidentThreads = 1024;  // on a multiprocessor
  const DType dtype = params.x.dtype;
  const bool wide = all_wide({params.x, params.dout, params.dsum, params.dx, params.weight});
  const int chunks = chunks_in(params.x.width(), dtype, wide);
  const int threads = std::max(threads_for(chunks, Args::kHeldChunks, Args::kMaxThreads), 32);
  const int64_t blocks = std::min<int64_t>(
      params.x.rows(), runtime.chip().multiprocessors * (kResidentThreads / threads));
  return {
      .name = kernel_name("rmsnorm_backward", dtype, wide),
      .workspace_bytes = blocks * params.x.width() * size_of(DType::f32),
      .run = [=, &runtime](std::byte* workspace) {
        runtime.launch(rmsnorm_backward_kernel(dtype, wide), {blocks, threads, Args::kSharedBytes},
                       {.x = rows_of(params.x),
                        .dout = rows_of(params.dout),
                        .dsum = rows_of(params.dsum),
                        .dx = rows_of(params.dx),
                        .weight = params.weight.data,
                        .partials = reinterpret_cast<float*>(workspace),
                        .rows = as_int(params.x.rows()),
                        .heads = params.x.rank == 3 ? as_int(params.x.shape[1]) : 1,
                        .chunks = chunks,
                        .eps = params.eps,
                        .weight_offset = params.weight_offset});
        sum_columns(runtime, TensorView::dense(workspace, DType::f32, {blocks, params.x.width()}),
                    params.dweight);
      }};
}

}  // namespace plumbline::cuda
