#pragma once

// What the two forms of the experts share.

#include "kernels/cuda/device/chunk.cuh"
#include "kernels/cuda/experts/args.h"
#include "kernels/cuda/formats/mxfp4/decode.cuh"
#include "kernels/cuda/gated_activation/activation.cuh"

namespace plumbline::cuda {

// Kept inside the matrices, whatever the caller passed.
PLUMBLINE_DEVICE int expert_of(const ExpertArgs& args, int choice) {
  const int expert = load(row_at<int32_t>(args.choices, choice / args.top_k) + choice % args.top_k);
  return lesser(greater(expert, 0), args.experts - 1);
}

// The row of gate_up for a hidden channel's gate (0) or up (1).
PLUMBLINE_DEVICE int gate_up_row(const ExpertArgs& args, int channel, int which) {
  return args.interleaved ? 2 * channel + which : which * args.down.depth + channel;
}

template <class T>
PLUMBLINE_DEVICE float bias_of(const ExpertMatrices& matrices, int expert, int row) {
  return matrices.bias.data != nullptr ? widen(load(row_at<T>(matrices.bias, expert) + row)) : 0;
}

PLUMBLINE_DEVICE float expert_gate(const ExpertArgs& args, float gate, float up) {
  gate = gate > args.limit ? args.limit : gate;
  up = fabsf(up) > args.limit ? copysignf(args.limit, up) : up;
  const float activated = args.activation == Activation::silu
                              ? times_sigmoid(gate, args.alpha * gate)
                              : activate(args.activation, gate);
  return activated * (up + args.up_offset);
}

}  // namespace plumbline::cuda
