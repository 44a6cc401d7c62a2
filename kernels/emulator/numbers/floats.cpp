#include "kernels/emulator/numbers/floats.h"

#include <algorithm>
#include <cmath>
#include <limits>

namespace plumbline::emulator {
namespace {

struct FloatFormat {
  int exponent_bits, fraction_bits;
  int padding = 0;  // low bits that are no part of the number
  bool has_infinity = true;

  int width() const { return exponent_bits + fraction_bits; }
  int bias() const { return (1 << (exponent_bits - 1)) - 1; }
  uint64_t largest() const {
    return (has_infinity ? low_bits(exponent_bits) << fraction_bits : low_bits(width())) - 1;
  }
};

FloatFormat format_of(Type type) {
  if (type == Type::e4m3) return {4, 3, 0, false};
  if (type == Type::e5m2) return {5, 2};
  if (type == Type::f16) return {5, 10};
  if (type == Type::bf16) return {8, 7};
  return type == Type::tf32 ? FloatFormat{8, 10, 13} : FloatFormat{8, 23};
}

double power_of_two(int exponent) {
  return std::bit_cast<double>(static_cast<uint64_t>(exponent + 1023) << 52);
}

}  // namespace

double decode_float(Type type, uint64_t bits) {
  if (type == Type::f64) return std::bit_cast<double>(bits);
  if (type == Type::f32) return std::bit_cast<float>(static_cast<uint32_t>(bits));
  const FloatFormat format = format_of(type);
  bits >>= format.padding;
  const uint64_t code = bits & low_bits(format.width());
  const int exponent = std::max(static_cast<int>(code >> format.fraction_bits), 1);
  const uint64_t significand = code - (static_cast<uint64_t>(exponent - 1) << format.fraction_bits);
  double magnitude = static_cast<double>(significand) *
                     power_of_two(exponent - format.bias() - format.fraction_bits);
  if (code > format.largest()) {
    magnitude = format.has_infinity && code == format.largest() + 1
                    ? std::numeric_limits<double>::infinity()
                    : std::numeric_limits<double>::quiet_NaN();
  }
  return (bits >> format.width() & 1) != 0 ? -magnitude : magnitude;
}

uint64_t encode_float(Type type, double value, Round round, bool finite) {
  const auto bits = std::bit_cast<uint64_t>(value);
  if (type == Type::f64) return bits;
  const FloatFormat format = format_of(type);
  if (std::isnan(value)) return low_bits(format.width()) << format.padding;

  const bool negative = std::signbit(value);
  const int field = static_cast<int>(bits >> 52 & 0x7FF);
  const uint64_t significand = (bits & low_bits(52)) | (field > 0 ? uint64_t{1} << 52 : 0);
  const int exponent = field - 1023 + format.bias();
  const int dropped = std::min(52 - format.fraction_bits + std::max(1 - exponent, 0), 63);
  const uint64_t rest = significand & low_bits(dropped);
  const uint64_t half = uint64_t{1} << (dropped - 1);
  uint64_t code = (static_cast<uint64_t>(std::max(exponent - 1, 0)) << format.fraction_bits) +
                  (significand >> dropped);

  const bool nearest = round == Round::nearest_even || round == Round::nearest_away;
  const bool outward = round == (negative ? Round::down : Round::up);
  const bool tie_goes_up = round == Round::nearest_away || code % 2 == 1;
  if (nearest ? rest > half || (rest == half && tie_goes_up) : outward && rest > 0) ++code;
  if (code > format.largest()) {
    code = format.largest() + (!finite && (nearest || outward || std::isinf(value)) ? 1 : 0);
  }
  return (code | static_cast<uint64_t>(negative) << format.width()) << format.padding;
}

}  // namespace plumbline::emulator
