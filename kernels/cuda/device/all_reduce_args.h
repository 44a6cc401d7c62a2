#pragma once

#include "kernels/api/dtype.h"
#include "kernels/cuda/device/args.h"

namespace plumbline::cuda {

// A thread sums one chunk over all ranks.
struct AllReduceArgs {
  static constexpr int kThreads = 128;

  Rows parts, out;
  int ranks, chunks, blocks_per_row;
};
Entry<AllReduceArgs> all_reduce_kernel(DType dtype, bool wide);

}  // namespace plumbline::cuda
