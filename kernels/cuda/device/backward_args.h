#pragma once

#include "kernels/api/op.h"
#include "kernels/cuda/device/attention_args.h"

namespace plumbline::cuda {

// Attention's backward pass is three launches, with no atomics: one for each query's statistics,
// one whose blocks own queries and write dq, and one whose blocks own keys and write dk and dv.
struct AttentionBackwardArgs {
  static constexpr int kStatisticsThreads = 128;  // a warp takes a query
  static constexpr int kPlainThreads = 64;
  static constexpr int kTokenStep = 32;

  AttentionArgs attention;
  Rows dout, dq, dk, dv;
  float* statistics;  // [B, H, padded_tokens, 2]: the log-sum-exp, and dout.out
  int padded_tokens;  // a multiple of kTokenStep
  bool by_keys;
};
Entry<AttentionBackwardArgs> query_statistics_kernel(DType dtype);
// For a head_dim of 64 or 128.
TiledKernel<AttentionBackwardArgs> flash_backward_kernel(DType dtype, int head_dim, bool by_keys);
// A block takes one row. Its shared memory holds two floats for each thread and for each channel.
Entry<AttentionBackwardArgs> plain_backward_kernel(DType dtype);

// A block takes every grid_blocks()-th row, and leaves its share of dweight in `partials`.
struct RmsNormBackwardArgs {
  static constexpr int kHeldChunks =
      2;  // of dweight, by each thread; any more are summed in memory
  static constexpr int kMaxThreads = 512;
  static constexpr int kSharedBytes = 2 * kMaxThreads / 32 * sizeof(float);

  Rows x, dout, dsum, dx;
  const void* weight;
  float* partials;  // [blocks, F]
  int rows, heads, chunks;
  float eps, weight_offset;
};
Entry<RmsNormBackwardArgs> rmsnorm_backward_kernel(DType dtype, bool wide);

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

struct GatedBackwardArgs {
  static constexpr int kThreads = 128;

  Rows gate, up, dout, dgate, dup;
  int chunks, blocks_per_row;
  Activation activation;
};
Entry<GatedBackwardArgs> gated_backward_kernel(DType dtype, bool wide);

}  // namespace plumbline::cuda
