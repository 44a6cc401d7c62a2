#pragma once

#include "kernels/cpu/simd/target.h"

namespace plumbline::cpu {

struct ConvolvedRow {
  std::span<const std::byte* const> inputs;  // one for each tap; null stands for zeros
  const float* weights;                      // [vector][the bias, then each tap][L]
  int64_t width;
  bool silu;
  std::byte* out;
};

struct ConvFunctions {
  void (*convolve)(const ConvolvedRow&);
};

}  // namespace plumbline::cpu
