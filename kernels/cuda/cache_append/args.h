#pragma once

#include "kernels/cuda/device/args.h"

namespace plumbline::cuda {

// A warp takes the key or the value of one head of one token.
struct AppendArgs {
  static constexpr int kThreads = 128;

  Rows k, v, k_out, v_out;
  CacheArgs cache;
  const int32_t* offsets;
  int rows, tokens, heads, head_dim, slots;
};
Entry<AppendArgs> append_kernel(DType dtype);

}  // namespace plumbline::cuda
