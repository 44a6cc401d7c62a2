#pragma once

#include "kernels/cuda/attention/args.h"

namespace plumbline::cuda {

// Attention's backward pass is three launches, with no atomics: one for each query's statistics,
// one whose blocks own queries and write dq, and one whose blocks own keys and write dk and dv.
struct AttentionBackwardArgs {
  static constexpr int kStatisticsThreads = 128;  // a warp takes a query
  static constexpr int kPlainThreads = 64;
  static constexpr int kTokenStep = 64;

  AttentionArgs attention;
  Rows dout, dq, dk, dv;
  float* statistics;  // [B, H, padded_tokens, 2]: the log-sum-exp, and dout.out
  int padded_tokens;  // a multiple of kTokenStep
  bool by_keys;
};
Entry<AttentionBackwardArgs> query_statistics_kernel(DType dtype);
TiledKernel<AttentionBackwardArgs> backward_mma_kernel(DType dtype, int head_dim, bool by_keys);
TiledKernel<AttentionBackwardArgs> backward_wgmma_kernel(DType dtype, int head_dim, bool by_keys);
// A block takes one row. Its shared memory holds two floats for each thread and for each channel.
Entry<AttentionBackwardArgs> plain_backward_kernel(DType dtype);

}  // namespace plumbline::cuda
