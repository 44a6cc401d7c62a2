#include "kernels/cuda/planning.h"

#include "kernels/cuda/device/row_args.h"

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

void sum_columns(Runtime& runtime, const TensorView& from, const TensorView& out) {
  runtime.launch(
      column_sum_kernel(out.dtype),
      {ceil_div(out.width(), 32), ColumnSumArgs::kThreads, ColumnSumArgs::kSharedBytes},
      {rows_of(from), from.dtype != out.dtype, out.data, as_int(from.rows()), as_int(out.width())});
}

}  // namespace plumbline::cuda
