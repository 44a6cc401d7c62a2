#pragma once

// The software models of ptx/numbers.cuh.

#include <bit>
#include <cmath>
#include <cstdint>
#include <numbers>
#include <type_traits>

#include "kernels/cuda/ptx/types.h"

namespace plumbline::cuda {

inline float from_bits(uint32_t bits) { return std::bit_cast<float>(bits); }
inline uint32_t to_bits(float value) { return std::bit_cast<uint32_t>(value); }

inline float widen(BFloat16 value) { return from_bits(uint32_t{value.bits} << 16); }
inline float widen(Half value) {
  const uint32_t sign = (value.bits & 0x8000U) << 16;
  const uint32_t magnitude = (value.bits & 0x7FFFU) << 13;
  if (magnitude >= 0x7C00U << 13) return from_bits(sign | 0x7F800000U | magnitude);
  return from_bits(sign | magnitude) * 0x1p112F;  // the exponents' biases differ by 112
}

namespace emulator {

uint16_t round_to_half(float value);
uint16_t round_to_bfloat16(float value);

}  // namespace emulator

template <class T>
uint32_t pack(float low, float high) {
  const auto round =
      std::is_same_v<T, Half> ? emulator::round_to_half : emulator::round_to_bfloat16;
  return round(low) | uint32_t{round(high)} << 16;
}

inline float fast_exp2(float x) { return x < -126 ? 0 : std::exp2(x); }

inline void sincos_pi(float x, float& sine, float& cosine) {
  sine = static_cast<float>(std::sin(std::numbers::pi * x));
  cosine = static_cast<float>(std::cos(std::numbers::pi * x));
}

}  // namespace plumbline::cuda
