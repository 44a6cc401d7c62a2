#pragma once

#include <bit>
#include <cstdint>

#include "kernels/emulator/numbers/types.h"

namespace plumbline::emulator {

enum class Round : uint8_t { nearest_even, toward_zero, down, up, nearest_away };

// For any float type that is not a pair. A tf32 lies in the high bits of its word.
double decode_float(Type type, uint64_t bits);
// With `finite`, what is too large becomes the largest number. NaN becomes a GPU's canonical one.
uint64_t encode_float(Type type, double value, Round round = Round::nearest_even,
                      bool finite = false);

// The common cases again, without branches, so that loops over a warp's lanes are vectorised.

inline float widen_bf16(uint32_t bits) { return std::bit_cast<float>(bits << 16); }

inline float widen_f16(uint32_t bits) {
  const uint32_t magnitude = (bits & 0x7FFFU) << 13;
  // The exponents' biases differ by 112. A subnormal is a normal number less 2^-14.
  const uint32_t normal = magnitude + ((magnitude >= 0x7C00U << 13 ? 224U : 112U) << 23);
  const float subnormal = std::bit_cast<float>(magnitude + (113U << 23)) - 0x1p-14F;
  const uint32_t wide = magnitude < 1U << 23 ? std::bit_cast<uint32_t>(subnormal) : normal;
  return std::bit_cast<float>(wide | (bits & 0x8000U) << 16);
}

// Drops the low bits, to nearest even. A carry into the exponent is what rounding should do.
inline uint32_t shift_rounding(uint32_t bits, int dropped) {
  return (bits + (1U << (dropped - 1)) - 1 + (bits >> dropped & 1)) >> dropped;
}

inline uint32_t round_to_bf16(float value) {
  return value != value ? 0x7FFFU : shift_rounding(std::bit_cast<uint32_t>(value), 16);
}

inline uint32_t round_to_f16(float value) {
  const uint32_t bits = std::bit_cast<uint32_t>(value) & 0x7FFFFFFFU;
  const auto magnitude = std::bit_cast<float>(bits);
  // Beside 0.5, a float's last bit is worth as much as a subnormal's.
  const uint32_t subnormal = std::bit_cast<uint32_t>(magnitude + 0.5F) & 0xFFFFU;
  const uint32_t normal = shift_rounding(bits - (112U << 23), 13);
  const uint32_t finite = magnitude < 0x1p-14F ? subnormal : normal;
  const uint32_t sign = std::bit_cast<uint32_t>(value) >> 16 & 0x8000U;
  return value != value ? 0x7FFFU : sign | (magnitude >= 65520 ? 0x7C00U : finite);
}

}  // namespace plumbline::emulator
