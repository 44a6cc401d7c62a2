#pragma once

#include "kernels/api/op.h"
#include "kernels/cuda/device/args.h"

namespace plumbline::cuda {

// In these kernels a chunk is what one access moves: 16 bytes if wide, else one element.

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

// As RmsNormArgs, where each `wide` tensor is fp32. With no `out` it only adds.
struct WideResidualArgs {
  static constexpr int kThreads = 256;
  static constexpr int kSharedBytes = kThreads / 32 * sizeof(float);

  Rows x, residual, out, sum;
  const void* weight;
  int heads, width;
  bool wide_x, wide_residual, wide_sum;
  float eps, weight_offset;
};
Entry<WideResidualArgs> wide_residual_kernel(DType narrow_dtype);

struct RopeArgs {
  static constexpr int kThreads = 128;

  Rows q, k, v, q_out, k_out, v_out, positions;
  const float* inv_freq;
  const int32_t* cache_offsets;
  int tokens, slots, pairs;
  int q_heads, k_heads, v_heads;  // 0 for an absent tensor
  int blocks_per_token;           // a thread takes two chunks of one head
  float amplitude;
  bool interleaved;
  bool reversed;  // as in the backward pass
};
// Its shared memory holds a cosine and a sine for each pair.
Entry<RopeArgs> rope_kernel(DType dtype, bool wide);

// out = activation(a) * b, or a + b
struct ElementwiseArgs {
  static constexpr int kThreads = 128;

  Rows a, b, out;
  int chunks, blocks_per_row;
  bool add;
  Activation activation;
};
Entry<ElementwiseArgs> elementwise_kernel(DType dtype, bool wide);

// out = softcap(x * weight * factor)
struct ScaleArgs {
  static constexpr int kThreads = 128;

  Rows x, out;
  const void* weight;  // optional
  bool uniform;        // the weight is one number
  int chunks, blocks_per_row;
  float factor, softcap;
};
Entry<ScaleArgs> scale_kernel(DType dtype, bool wide);

// to[b, offsets[b] + t, h] = from[b, picks[t], h / repeat]. Rows that fall outside are skipped.
struct CopyRowsArgs {
  static constexpr int kThreads = 128;

  Rows from, to;
  const int32_t* picks;    // optional
  const int32_t* offsets;  // optional
  int rows, tokens, heads, repeat, chunks;
  int from_tokens, to_tokens;
  int row_threads;  // a power of two
};
Entry<CopyRowsArgs> copy_rows_kernel(DType dtype, bool wide);

}  // namespace plumbline::cuda
