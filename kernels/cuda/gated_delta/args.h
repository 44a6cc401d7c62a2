#pragma once

#include <cstddef>

#include "kernels/cuda/device/args.h"

namespace plumbline::cuda {

// GatedDeltaParams, as its kernels take them.
struct DeltaArgs {
  Rows q, k, v, out, decay, beta, state, state_out;
  const float* log_rates;
  const float* decay_bias;
  const int32_t* lengths;
  int tokens, heads, group, key_dim, value_dim;
  float scale, norm_eps;
  bool normalise, wide_decay, wide_beta;
  int column_blocks;   // of one head
  int chunks;          // of one sequence
  std::byte* records;  // [B, H, chunks] of DeltaChunk::kRecordBytes
};

// A warp keeps 8 columns of a state in registers, and takes them through the tokens.
struct RecurrentDelta {
  static constexpr int kThreads = 128;
  static constexpr int kColumns = 32;  // of a block
  static constexpr int kMaxKeyDim = 256;
  static constexpr int kSharedBytes = kThreads / 32 * 2 * kMaxKeyDim * sizeof(float);
};

Entry<DeltaArgs> recurrent_delta_kernel(DType dtype, int key_dim);

// The chunked form's first kernel writes a record for each chunk, all at once. The second takes the
// state through them. A record has the unit keys and queries as shared memory holds them, two
// 16 x 16 matrices as operands of mma, and two factors for each token.
struct DeltaChunk {
  static constexpr int kTokens = 16;
  static constexpr int kKeyDim = 128;
  static constexpr int kTileBytes = kTokens * kKeyDim * 2;
  static constexpr int kMatrices = 2 * kTileBytes;  // offsets
  static constexpr int kFactors = kMatrices + 2 * kTokens * kTokens * 2;
  static constexpr int kRecordBytes = kFactors + 2 * kTokens * sizeof(float);

  static constexpr int kSolveSharedBytes = 12 << 10;

  static constexpr int kScanThreads = 128;
  static constexpr int kColumns = 64;  // of a block
  static constexpr int kStages = 3;
  static constexpr int kValues = 10 << 10;  // in a stage, after its record
  static constexpr int kStageBytes = kValues + kTokens * kColumns * 2;
};

Entry<DeltaArgs> solve_chunks_kernel(DType dtype);
Entry<DeltaArgs> scan_chunks_kernel(DType dtype);

}  // namespace plumbline::cuda
