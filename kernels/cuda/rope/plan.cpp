#include "kernels/cuda/rope/plan.h"

#include "kernels/cuda/rope/args.h"

namespace plumbline::cuda {

Plan plan_rope(Runtime& runtime, const std::string& stem, const RopeParams& params, bool reversed) {
  const DType dtype = params.q.dtype;
  const int64_t pairs = params.pairs();
  const TensorView positions =
      params.pair_axes ? params.positions : params.positions.split(1, params.q.shape[1]);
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
                         .positions = rows_of(positions),
                         .inv_freq = params.inv_freq.as<float>(),
                         .pair_axes = params.pair_axes.as<int32_t>(),
                         .cache_offsets = params.cache_offsets.as<int32_t>(),
                         .tokens = as_int(params.q.shape[1]),
                         .slots = as_int(params.k_out.shape[1]),
                         .pairs = as_int(pairs),
                         .head_dim = as_int(params.q.width()),
                         .axes = as_int(positions.width()),
                         .q_heads = as_int(params.q.shape[2]),
                         .k_heads = as_int(params.k.shape[2]),
                         .v_heads = as_int(params.v.shape[2]),
                         .blocks_per_token = as_int(
                             ceil_div(heads * chunks_in(pairs, dtype, wide), RopeArgs::kThreads)),
                         .amplitude = params.amplitude,
                         .interleaved = params.interleaved,
                         .reversed = reversed};
  return one_launch(runtime, kernel_name(stem, dtype, wide), rope_kernel(dtype, wide),
                    {positions.rows() * args.blocks_per_token, RopeArgs::kThreads,
                     as_int(2 * pairs * size_of(DType::f32))},
                    args);
}

template <>
Plan plan_op(Runtime& runtime, const RopeParams& params, ProductPath) {
  return plan_rope(runtime, params.cache_offsets ? "rope_append" : "rope", params, false);
}

}  // namespace plumbline::cuda
