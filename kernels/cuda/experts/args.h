#pragma once

#include "kernels/api/activation.h"
#include "kernels/cuda/device/args.h"

namespace plumbline::cuda {

// One of the two matrices of each expert.
struct ExpertMatrices {
  Rows values;  // elements, or MXFP4 blocks
  Rows scales;  // null unless MXFP4
  Rows bias;    // optional
  int rows, depth;
};

// All kernels of the experts. Choice j of token n is number n * top_k + j.
struct ExpertArgs {
  static constexpr int kThreads = 128;
  static constexpr int kWarps = kThreads / 32;
  // A block of the tiled kernel.
  static constexpr int kTileChoices = 64;
  static constexpr int kTileRows = 128;
  static constexpr int kTileDepth = 64;
  static constexpr int kStages = 3;
  static constexpr int kStageBytes = (kTileChoices + kTileRows) * kTileDepth * 2;

  Rows x, choices, weights, out;
  ExpertMatrices gate_up, down;
  // In the workspace.
  Rows hidden;      // [choice][I], in the dtype
  Rows terms;       // tiled: fp32 [choice][F], before the routing weight
  int32_t* sorted;  // tiled: the choices' numbers, by expert
  int32_t* ranges;  // tiled: where each expert's begin and end

  int tokens, experts, top_k;
  Activation activation;
  bool interleaved;
  float limit, alpha, up_offset;  // the limit is infinite for none
};

// For a few tokens, or any layout: a warp for each choice and hidden channel, then a warp for each
// token and feature.
Entry<ExpertArgs> expert_hidden_kernel(DType dtype, bool wide);
Entry<ExpertArgs> expert_output_kernel(DType dtype, bool wide);

// For many tokens in 16 bits: a block sorts out each expert's choices, tensor cores make the hidden
// rows and then the terms, and a thread for each token and feature adds those up.
Entry<ExpertArgs> sort_choices_kernel();
Entry<ExpertArgs> expert_tiles_kernel(DType dtype, bool down);
Entry<ExpertArgs> add_terms_kernel(DType dtype);

}  // namespace plumbline::cuda
