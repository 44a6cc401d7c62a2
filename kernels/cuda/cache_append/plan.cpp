#include "kernels/cuda/cache_append/args.h"
#include "kernels/cuda/planning.h"

namespace plumbline::cuda {
namespace {

Plan plan_paged_or_quantised(Runtime& runtime, const CacheAppendParams& params) {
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
  const std::string stem = cache_kernel_stem("cache_append", params.k_out, params.page_table);
  return one_launch(runtime, kernel_name(stem, params.k.dtype), append_kernel(params.k.dtype), grid,
                    args);
}

}  // namespace

template <>
Plan plan_op(Runtime& runtime, const CacheAppendParams& params, ProductPath) {
  if (params.page_table || params.k_scales) return plan_paged_or_quantised(runtime, params);
  const bool wide = all_wide({params.k, params.v, params.k_out, params.v_out});
  return {.name = kernel_name("cache_append", params.k.dtype, wide),
          .batch_invariant = true,
          .run = [params, &runtime](std::byte*) {
            copy_rows(runtime, params.k, params.k_out, params.cache_offsets.as<int32_t>());
            copy_rows(runtime, params.v, params.v_out, params.cache_offsets.as<int32_t>());
          }};
}

}  // namespace plumbline::cuda
