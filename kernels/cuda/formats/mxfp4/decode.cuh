#pragma once

#include "kernels/api/formats/mxfp4.h"
#include "kernels/cuda/ptx/ptx.cuh"

namespace plumbline::cuda {

// The value of the i-th of a word's eight MXFP4 codes, before the block's scale.
PLUMBLINE_DEVICE float mxfp4_value(uint32_t word, int i) {
  const uint32_t code = word >> 4 * i;
  const uint32_t size = code & 7;
  // From 1 on, a code's three bits are an fp32's exponent and first fraction bit, less an offset.
  const uint32_t magnitude = size < 2 ? size * (126U << 23) : (size + 252) << 22;
  return from_bits(magnitude | (code & 8) << 28);
}

PLUMBLINE_DEVICE float mxfp4_scale(const uint8_t* scales, int block) {
  return from_bits(uint32_t{load(scales + block)} << 23);
}

}  // namespace plumbline::cuda
