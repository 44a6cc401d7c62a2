#include "kernels/cuda/planning.h"
#include "kernels/cuda/rmsnorm/args.h"

namespace plumbline::cuda {
namespace {

RmsNormArgs norm_args(const RmsNormParams& params, int chunks, int row_threads) {
  return {.x = rows_of(params.x),
          .residual = rows_of(params.residual),
          .out = rows_of(params.out),
          .sum = rows_of(params.sum),
          .weight = params.weight.data,
          .rows = as_int(params.x.rows()),
          .heads = params.x.rank == 3 ? as_int(params.x.shape[1]) : 1,
          .chunks = chunks,
          .row_threads = row_threads,
          .eps = params.eps,
          .weight_offset = params.weight_offset};
}

Plan plan_wide_residual(Runtime& runtime, const RmsNormParams& p) {
  using Args = WideResidualArgs;
  const Args args = {norm_args(p, as_int(p.x.width()), Args::kThreads), p.x.dtype == DType::f32,
                     p.residual.dtype == DType::f32, p.sum.dtype == DType::f32};
  const DType dtype = narrowest_dtype(p);
  return one_launch(runtime, kernel_name(wide_residual_stem(p), dtype), wide_residual_kernel(dtype),
                    {p.x.rows(), Args::kThreads, Args::kSharedBytes}, args);
}

}  // namespace

template <>
Plan plan_op(Runtime& runtime, const RmsNormParams& params, ProductPath) {
  if (has_wide_residual(params)) return plan_wide_residual(runtime, params);
  const DType dtype = params.x.dtype;
  const bool wide = all_wide({params.x, params.residual, params.out, params.sum, params.weight});
  const int chunks = chunks_in(params.x.width(), dtype, wide);
  // A short row still gets 8 threads, so that their accesses cover whole 128-byte lines.
  const int row_threads =
      std::max(threads_for(chunks, RmsNormArgs::kHeldChunks, RmsNormArgs::kMaxThreads),
               threads_for(chunks, 1, 8));
  const int threads = std::max(row_threads, 128);
  const Grid grid = {ceil_div(params.x.rows(), threads / row_threads), threads,
                     RmsNormArgs::kSharedBytes};
  return one_launch(runtime, kernel_name(params.residual ? "add_rmsnorm" : "rmsnorm", dtype, wide),
                    rmsnorm_kernel(dtype, wide), grid, norm_args(params, chunks, row_threads),
                    params.residual ? Rounding::residual_sum : Rounding::none);
}

}  // namespace plumbline::cuda
