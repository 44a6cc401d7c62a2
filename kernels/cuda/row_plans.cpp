#include <bit>

#include "kernels/api/wide_residual.h"
#include "kernels/cuda/device/all_reduce_args.h"
#include "kernels/cuda/device/row_args.h"
#include "kernels/cuda/planning.h"

namespace plumbline::cuda {
namespace {

int chunks_in(int64_t elements, DType dtype, bool wide) {
  return as_int(wide ? elements * size_of(dtype) / 16 : elements);
}

// The power of two, up to `limit`, that leaves each thread at most `per_thread` chunks.
int threads_for(int chunks, int per_thread, int limit) {
  return as_int(std::min<uint64_t>(std::bit_ceil<uint64_t>(ceil_div(chunks, per_thread)), limit));
}

template <class Args>
Plan one_launch(Runtime& runtime, const std::string& name, Entry<Args> kernel, const Grid& grid,
                const Args& args) {
  return {.name = name, .batch_invariant = true, .run = [=, &runtime](std::byte*) {
            runtime.launch(kernel, grid, args);
          }};
}

Plan plan_elementwise(Runtime& runtime, const std::string& stem, const TensorView& a,
                      const TensorView& b, const TensorView& out,
                      std::optional<Activation> activation) {
  const bool wide = all_wide({a, b, out});
  const int chunks = chunks_in(out.width(), out.dtype, wide);
  const ElementwiseArgs args = {
      .a = rows_of(a),
      .b = rows_of(b),
      .out = rows_of(out),
      .chunks = chunks,
      .blocks_per_row = as_int(ceil_div(chunks, ElementwiseArgs::kThreads)),
      .add = !activation,
      .activation = activation.value_or(Activation::silu)};
  return one_launch(runtime, kernel_name(stem, out.dtype, wide),
                    elementwise_kernel(out.dtype, wide),
                    {out.rows() * args.blocks_per_row, ElementwiseArgs::kThreads}, args);
}

Plan plan_wide_residual(Runtime& runtime, const RmsNormParams& params) {
  const WideResidualArgs args = {.x = rows_of(params.x),
                                 .residual = rows_of(params.residual),
                                 .out = rows_of(params.out),
                                 .sum = rows_of(params.sum),
                                 .weight = params.weight.data,
                                 .heads = params.x.rank == 3 ? as_int(params.x.shape[1]) : 1,
                                 .width = as_int(params.x.width()),
                                 .wide_x = params.x.dtype == DType::f32,
                                 .wide_residual = params.residual.dtype == DType::f32,
                                 .wide_sum = params.sum.dtype == DType::f32,
                                 .eps = params.eps,
                                 .weight_offset = params.weight_offset};
  const DType dtype = narrowest_dtype(params);
  return one_launch(
      runtime, kernel_name(wide_residual_stem(params), dtype), wide_residual_kernel(dtype),
      {params.x.rows(), WideResidualArgs::kThreads, WideResidualArgs::kSharedBytes}, args);
}

Plan plan_rope(Runtime& runtime, const std::string& stem, const RopeParams& params, bool reversed) {
  const DType dtype = params.q.dtype;
  const int64_t pairs = params.q.width() / 2;
  const bool wide =
      pairs * size_of(dtype) % 16 == 0 &&
      all_wide({params.q, params.k, params.v, params.q_out, params.k_out, params.v_out});
  const int64_t heads = params.q.shape[2] + params.k.shape[2] + params.v.shape[2];
  const RopeArgs args = {.q = rows_of(params.q),
                         .k = rows_of(params.k),
                         .v = rows_of(params.v),
                         .q_out = rows_of(params.q_out),
                         .k_out = rows_of(params.k_out),
                         .v_out = rows_of(params.v_out),
                         .positions = rows_of(params.positions),
                         .inv_freq = params.inv_freq.as<float>(),
                         .cache_offsets = params.cache_offsets.as<int32_t>(),
                         .tokens = as_int(params.q.shape[1]),
                         .slots = as_int(params.k_out.shape[1]),
                         .pairs = as_int(pairs),
                         .q_heads = as_int(params.q.shape[2]),
                         .k_heads = as_int(params.k.shape[2]),
                         .v_heads = as_int(params.v.shape[2]),
                         .blocks_per_token = as_int(
                             ceil_div(heads * chunks_in(pairs, dtype, wide), RopeArgs::kThreads)),
                         .amplitude = params.amplitude,
                         .interleaved = params.interleaved,
                         .reversed = reversed};
  return one_launch(runtime, kernel_name(stem, dtype, wide), rope_kernel(dtype, wide),
                    {params.positions.elements() * args.blocks_per_token, RopeArgs::kThreads,
                     as_int(2 * pairs * size_of(DType::f32))},
                    args);
}

}  // namespace

void copy_rows(Runtime& runtime, const TensorView& from, const TensorView& to,
               const int32_t* offsets, const int32_t* picks) {
  const bool wide = all_wide({from, to});
  const int chunks = chunks_in(to.width(), to.dtype, wide);
  const int64_t tokens = (picks != nullptr ? to : from).shape[1];
  const CopyRowsArgs args = {.from = rows_of(from),
                             .to = rows_of(to),
                             .picks = picks,
                             .offsets = offsets,
                             .rows = as_int(to.shape[0] * tokens * to.shape[2]),
                             .tokens = as_int(tokens),
                             .heads = as_int(to.shape[2]),
                             .repeat = as_int(to.shape[2] / from.shape[2]),
                             .chunks = chunks,
                             .from_tokens = as_int(from.shape[1]),
                             .to_tokens = as_int(to.shape[1]),
                             .row_threads = threads_for(chunks, 2, CopyRowsArgs::kThreads)};
  runtime.launch(
      copy_rows_kernel(to.dtype, wide),
      {ceil_div(args.rows, CopyRowsArgs::kThreads / args.row_threads), CopyRowsArgs::kThreads},
      args);
}

Plan plan_op(Runtime& runtime, const RmsNormParams& params) {
  if (has_wide_residual(params)) return plan_wide_residual(runtime, params);
  const DType dtype = params.x.dtype;
  const bool wide = all_wide({params.x, params.residual, params.out, params.sum, params.weight});
  const int chunks = chunks_in(params.x.width(), dtype, wide);
  // A short row still gets 8 threads, so that their accesses cover whole 128-byte lines.
  const int row_threads =
      std::max(threads_for(chunks, RmsNormArgs::kHeldChunks, RmsNormArgs::kMaxThreads),
               threads_for(chunks, 1, 8));
  const RmsNormArgs args = {.x = rows_of(params.x),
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
  const int threads = std::max(row_threads, 128);
  Plan plan = one_launch(
      runtime, kernel_name(params.residual ? "add_rmsnorm" : "rmsnorm", dtype, wide),
      rmsnorm_kernel(dtype, wide),
      {ceil_div(args.rows, threads / row_threads), threads, RmsNormArgs::kSharedBytes}, args);
  if (params.residual) plan.rounding = Rounding::residual_sum;
  return plan;
}

Plan plan_op(Runtime& runtime, const RopeParams& params) {
  return plan_rope(runtime, params.cache_offsets ? "rope_append" : "rope", params, false);
}

Plan plan_op(Runtime& runtime, const RopeBackwardParams& params) {
  return plan_rope(runtime, "rope_backward", params.mirrored(), true);
}

Plan plan_op(Runtime& runtime, const CacheAppendParams& params) {
  if (params.page_table || params.k_scales) return plan_served_append(runtime, params);
  const bool wide = all_wide({params.k, params.v, params.k_out, params.v_out});
  return {.name = kernel_name("cache_append", params.k.dtype, wide),
          .batch_invariant = true,
          .run = [params, &runtime](std::byte*) {
            copy_rows(runtime, params.k, params.k_out, params.cache_offsets.as<int32_t>());
            copy_rows(runtime, params.v, params.v_out, params.cache_offsets.as<int32_t>());
          }};
}

Plan plan_op(Runtime& runtime, const AllReduceParams& params) {
  const TensorView& out = params.out;
  const bool wide = all_wide({params.parts, out});
  const int chunks = chunks_in(out.width(), out.dtype, wide);
  const AllReduceArgs args = {.parts = rows_of(params.parts),
                              .out = rows_of(out),
                              .ranks = as_int(params.parts.shape[1]),
                              .chunks = chunks,
                              .blocks_per_row = as_int(ceil_div(chunks, AllReduceArgs::kThreads))};
  return one_launch(runtime, kernel_name("all_reduce", out.dtype, wide),
                    all_reduce_kernel(out.dtype, wide),
                    {out.rows() * args.blocks_per_row, AllReduceArgs::kThreads}, args);
}

Plan plan_op(Runtime& runtime, const EmbeddingParams& params) {
  const TensorView table = params.table.split(1, 1).split(0, 1);
  const TensorView out = params.out.split(1, 1).split(0, 1);
  return {.name = kernel_name("embedding", out.dtype, all_wide({table, out})),
          .batch_invariant = true,
          .run = [=, ids = params.ids.as<int32_t>(), &runtime](std::byte*) {
            copy_rows(runtime, table, out, nullptr, ids);
          }};
}

Plan plan_op(Runtime& runtime, const GatedActivationParams& params) {
  return plan_elementwise(runtime, "gated_activation", params.gate, params.up, params.out,
                          params.activation);
}

Plan plan_op(Runtime& runtime, const ScaleParams& params) {
  const DType dtype = params.out.dtype;
  const bool uniform = params.weight.elements() == 1;
  const bool wide = all_wide({params.x, params.out, uniform ? TensorView{} : params.weight});
  const int chunks = chunks_in(params.out.width(), dtype, wide);
  const ScaleArgs args = {.x = rows_of(params.x),
                          .out = rows_of(params.out),
                          .weight = params.weight.data,
                          .uniform = uniform,
                          .chunks = chunks,
                          .blocks_per_row = as_int(ceil_div(chunks, ScaleArgs::kThreads)),
                          .factor = params.factor,
                          .softcap = params.softcap};
  return one_launch(runtime, kernel_name("scale", dtype, wide), scale_kernel(dtype, wide),
                    {params.out.rows() * args.blocks_per_row, ScaleArgs::kThreads}, args);
}

Plan plan_op(Runtime& runtime, const AddParams& params) {
  if (has_wide_residual(params)) return plan_wide_residual(runtime, as_sum_alone(params));
  return plan_elementwise(runtime, "add", params.a, params.b, params.out, std::nullopt);
}

}  // namespace plumbline::cuda
