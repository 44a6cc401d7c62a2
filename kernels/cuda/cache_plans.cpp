#include <cmath>

#include "kernels/cuda/planning.h"

namespace plumbline::cuda {

CacheArgs cache_args(const TensorView& cache, const TensorView& page_table,
                     const TensorView& k_scales, const TensorView& v_scales) {
  const CodeKind codes = cache.dtype == DType::i8 ? CodeKind::int8 : CodeKind::fp8;
  return {.page_table = rows_of(page_table),
          .k_scales = rows_of(k_scales),
          .v_scales = rows_of(v_scales),
          .pages = as_int(cache.shape[0]),
          .page_size = as_int(cache.shape[1]),
          .block_width = as_int(cache.width() / (k_scales ? k_scales.width() : 1)),
          .codes = k_scales ? codes : CodeKind::none};
}

Plan plan_served_append(Runtime& runtime, const CacheAppendParams& params) {
  const auto [batch, tokens, heads, dim] = params.k.shape;
  const AppendArgs args = {
      .k = rows_of(params.k),
      .v = rows_of(params.v),
      .k_out = rows_of(params.k_out),
      .v_out = rows_of(params.v_out),
      .cache = cache_args(params.k_out, params.page_table, params.k_scales, params.v_scales),
      .offsets = params.cache_offsets.as<int32_t>(),
      .rows = as_int(params.k.rows()),
      .tokens = as_int(tokens),
      .heads = as_int(heads),
      .head_dim = as_int(dim),
      .slots = as_int(params.slots())};
  const Grid grid = {ceil_div(2 * params.k.rows(), AppendArgs::kThreads / 32),
                     AppendArgs::kThreads};
  return {.name = kernel_name(cache_kernel_stem("cache_append", params.k_out, params.page_table),
                              params.k.dtype),
          .batch_invariant = true,
          .run = [=, &runtime, kernel = append_kernel(params.k.dtype)](std::byte*) {
            runtime.launch(kernel, grid, args);
          }};
}

Plan plan_op(Runtime& runtime, const HadamardParams& params) {
  static_assert(HadamardArgs::kWarpColumns % HadamardParams::kMaxOrder == 0);
  const HadamardArgs args = {rows_of(params.x), rows_of(params.out), as_int(params.x.width()),
                             as_int(params.order), 1 / std::sqrt(static_cast<float>(params.order))};
  const Grid grid = {params.x.rows() * ceil_div(args.width, HadamardArgs::kWarpColumns),
                     HadamardArgs::kThreads};
  return {.name = kernel_name("hadamard", params.x.dtype),
          .batch_invariant = true,
          .run = [=, &runtime, kernel = hadamard_kernel(params.x.dtype)](std::byte*) {
            runtime.launch(kernel, grid, args);
          }};
}

}  // namespace plumbline::cuda
