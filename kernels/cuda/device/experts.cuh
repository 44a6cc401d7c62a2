#pragma once

// What the two forms of the experts share.

#include "kernels/cuda/device/activation.cuh"
#include "kernels/cuda/device/chunk.cuh"
#include "kernels/cuda/device/expert_args.h"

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

// The value of the i-th of a word's eight MXFP4 codes, before the block's scale.
PLUMBLINE_DEVICE float mxfp4_value(uint32_t word, int i) {
  const uint32_t code = word >> 4 * i;
  const uint32_t size = code & 7;
  // From 1 on, a code's three bits are an fp32's exponent and first fraction bit, less an offset.
  const uint32_t magnitude = size < 2 ? size * (126U << 23) : (size + 252) << 22;
  return from_bits(magnitude | (code & 8) << 28);
}

PLUMBLINE_DEVICE float mxfp4_scale(const ExpertMatrices& matrices, int expert, int row, int block) {
  return from_bits(uint32_t{load(row_at<uint8_t>(matrices.scales, expert, row) + block)} << 23);
}

}  // namespace plumbline::cuda
