#pragma once

// The kernels that several ops launch.

#include "kernels/cuda/device/args.h"

namespace plumbline::cuda {

// to[b, offsets[b] + t, h] = from[b, picks[t], h / repeat]. Rows that fall outside are skipped.
struct CopyRowsArgs {
  static constexpr int kThreads = 128;

  Rows from, to;
  const int32_t* picks;    // optional
  const int32_t* offsets;  // optional
  int rows, tokens, heads, repeat, chunks;
  int from_tokens, to_tokens;
  int row_threads;  // a power of two
};
Entry<CopyRowsArgs> copy_rows_kernel(DType dtype, bool wide);

// out[column] = the sum of from[row][column]. A block takes 32 columns.
struct ColumnSumArgs {
  static constexpr int kThreads = 256;
  static constexpr int kSharedBytes = kThreads * sizeof(float);

  Rows from;
  bool from_floats;  // and not of the output's dtype
  void* out;
  int rows, columns;
};
Entry<ColumnSumArgs> column_sum_kernel(DType dtype);

}  // namespace plumbline::cuda
