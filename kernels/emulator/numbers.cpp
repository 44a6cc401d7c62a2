#include "kernels/emulator/numbers.h"

namespace plumbline::cuda::emulator {
namespace {

constexpr uint16_t kCanonicalNan = 0x7FFF;

// Drops the low bits, to nearest even. A carry into the exponent is what rounding should do.
uint32_t shift_rounding(uint32_t bits, int dropped) {
  return (bits + (1U << (dropped - 1)) - 1 + (bits >> dropped & 1)) >> dropped;
}

}  // namespace

uint16_t round_to_half(float value) {
  if (std::isnan(value)) return kCanonicalNan;
  const uint32_t sign = to_bits(value) >> 16 & 0x8000;
  const float magnitude = std::abs(value);
  if (magnitude >= 65520) return sign | 0x7C00;
  if (magnitude < 0x1p-14F) return sign | std::lrint(magnitude * 0x1p24F);
  return sign | shift_rounding(to_bits(magnitude * 0x1p-112F), 13);
}

uint16_t round_to_bfloat16(float value) {
  return std::isnan(value) ? kCanonicalNan : shift_rounding(to_bits(value), 16);
}

}  // namespace plumbline::cuda::emulator
