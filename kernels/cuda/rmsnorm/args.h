#pragma once

#include "kernels/cuda/device/args.h"

namespace plumbline::cuda {

struct RmsNormArgs {
  static constexpr int kHeldChunks = 4;  // by each thread, in registers; any more are read twice
  static constexpr int kMaxThreads = 512;
  static constexpr int kSharedBytes = kMaxThreads / 32 * sizeof(float);

  Rows x, residual, out, sum;
  const void* weight;
  int rows, heads, chunks;
  int row_threads;  // a power of two
  float eps, weight_offset;
};
Entry<RmsNormArgs> rmsnorm_kernel(DType dtype, bool wide);

// Each `wide` tensor is fp32, and a chunk is one element. With no `out` it only adds.
struct WideResidualArgs : RmsNormArgs {
  static constexpr int kThreads = 256;
  static constexpr int kSharedBytes = kThreads / 32 * sizeof(float);

  bool wide_x, wide_residual, wide_sum;
};
Entry<WideResidualArgs> wide_residual_kernel(DType narrow_dtype);

}  // namespace plumbline::cuda
