#pragma once

#include "kernels/cuda/device/args.h"

namespace plumbline::cuda {

struct RopeArgs {
  static constexpr int kThreads = 128;

  Rows q, k, v, q_out, k_out, v_out, positions;
  const float* inv_freq;
  const int32_t* pair_axes;
  const int32_t* cache_offsets;
  int tokens, slots, pairs, head_dim, axes;
  int q_heads, k_heads, v_heads;  // 0 for an absent tensor
  int blocks_per_token;           // a thread takes two chunks of one head
  float amplitude;
  bool interleaved;
  bool reversed;  // as in the backward pass
};
// Its shared memory holds a cosine and a sine for each pair.
Entry<RopeArgs> rope_kernel(DType dtype, bool wide);

}  // namespace plumbline::cuda
