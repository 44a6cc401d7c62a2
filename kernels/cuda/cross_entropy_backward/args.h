#pragma once

#include "kernels/cuda/device/args.h"

namespace plumbline::cuda {

struct CrossEntropyBackwardArgs {
  static constexpr int kMostThreads = 512;
  static constexpr int kSharedBytes = 2 * sizeof(float) * kMostThreads / 32;

  Rows logits, dout, dlogits;
  const int32_t* targets;
  int chunks, threads;
};
Entry<CrossEntropyBackwardArgs> cross_entropy_backward_kernel(DType dtype, bool wide);

}  // namespace plumbline::cuda
