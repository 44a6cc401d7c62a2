#pragma once

#include "kernels/cuda/device/args.h"

namespace plumbline::cuda {

// A block takes every grid_blocks()-th row, and leaves its share of dweight in `partials`.
struct RmsNormBackwardArgs {
  static constexpr int kHeldChunks = 2;  // of dweight, by a thread; any more are summed in memory
  static constexpr int kMaxThreads = 512;
  static constexpr int kSharedBytes = 2 * kMaxThreads / 32 * sizeof(float);

  Rows x, dout, dsum, dx;
  const void* weight;
  float* partials;  // [blocks, F]
  int rows, heads, chunks;
  float eps, weight_offset;
};
Entry<RmsNormBackwardArgs> rmsnorm_backward_kernel(DType dtype, bool wide);

}  // namespace plumbline::cuda
