#pragma once

#include "kernels/cuda/device/args.h"

namespace plumbline::cuda {

// Copies each sequence's slots out of a cache, in order. Its grid has a row for each of them.
struct UnpageArgs {
  Rows from, to;
  CacheArgs cache;
  ChunkGrid grid;  // of single elements
  int slots;
};

Entry<UnpageArgs> unpage_kernel(DType dtype, bool wide);

}  // namespace plumbline::cuda
