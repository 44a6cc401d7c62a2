#pragma once

#include "kernels/cuda/device/args.h"

namespace plumbline::cuda {

// A thread sums one chunk over all ranks.
struct AllReduceArgs {
  Rows parts, out;
  int ranks;
  ChunkGrid grid;
};
Entry<AllReduceArgs> all_reduce_kernel(DType dtype, bool wide);

}  // namespace plumbline::cuda
