#pragma once

#include "kernels/cuda/device/args.h"

namespace plumbline::cuda {

struct LayerNormArgs {
  static constexpr int kHeldChunks = 4;  // by each thread, in registers; any more are read again
  static constexpr int kMaxThreads = 512;
  static constexpr int kSharedBytes = 2 * kMaxThreads / 32 * sizeof(float);  // for two sums

  Rows x, out;
  const void *weight, *bias;  // optional
  int rows, heads, chunks;
  int row_threads;  // a power of two
  float eps;
};
Entry<LayerNormArgs> layernorm_kernel(DType dtype, bool wide);

}  // namespace plumbline::cuda
