#pragma once

#include "kernels/cuda/device/args.h"

namespace plumbline::cuda {

// A thread takes one chunk of channels through a run of tokens.
struct ConvArgs {
  static constexpr int kMaxTaps = 8;
  // Only a sequence's first run reads the state, and that thread alone writes it.
  static constexpr int kRunTokens = 16;

  Rows x, weight, state, state_out, out;
  const void* bias;  // optional
  const int32_t* lengths;
  ChunkGrid grid;  // its rows are the runs
  int tokens, runs, taps;
  bool silu;
};

Entry<ConvArgs> conv_kernel(DType dtype, bool wide);

}  // namespace plumbline::cuda
