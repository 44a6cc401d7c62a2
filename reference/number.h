#pragma once

#include <algorithm>
#include <bit>
#include <cmath>
#include <cstdint>
#include <limits>

#include "kernels/api/dtype.h"

namespace plumbline::reference {

inline constexpr double kInfinity = std::numeric_limits<double>::infinity();
inline constexpr double kU = 0x1p-24;                // fp32's unit roundoff
inline constexpr double kNu = kU * kU / 3;           // relative variance of one fp32 rounding
inline constexpr double kSmallestNormal = 0x1p-126;  // hardware may flush anything below to zero
inline constexpr double kTf32Step = 0x1p-10;         // TF32 operands may be cut, not rounded

constexpr double square(double x) { return x * x; }
// As std::max and std::min, but by value, which a SIMD loop needs.
constexpr double greater(double a, double b) { return a < b ? b : a; }
constexpr double lesser(double a, double b) { return b < a ? b : a; }

// A binary floating-point format, seen from fp64.
struct Format {
  double roundoff;  // half the gap above 1
  double smallest_gap;
  double largest;

  static constexpr Format of(DType dtype) {
    switch (dtype) {
      case DType::f16:
        return {0x1p-11, 0x1p-24, 65504};
      case DType::bf16:
        return {0x1p-8, 0x1p-133, 0x1.fep127};
      case DType::f8:
        return {0x1p-4, 0x1p-9, 448};
      case DType::i8:
        return {0, 1, 128};
      case DType::f32:
        return {kU, 0x1p-149, std::numeric_limits<float>::max()};
      default:
        return {0x1p-53, 0x1p-1074, std::numeric_limits<double>::max()};
    }
  }

  // The gap from |x| to the next number above it.
  double ulp(double x) const {
    const double power = std::bit_cast<double>(std::bit_cast<uint64_t>(x) & 0x7ff0000000000000);
    return greater(2 * roundoff * power, smallest_gap);
  }

  // To nearest, ties to even, as if the exponent had no upper end. An overflow is no rounding, and
  // has no place in a budget.
  double nearest(double x) const {
    // Beside this, fp64's own gap is the format's.
    const double shift = 0x1.8p52 * ulp(x);
    const double rounded = std::copysign((x + shift) - shift, x);
    return std::abs(x) < lesser(shift / 4, 0x1p900) ? rounded : x;
  }

  // What storing x leaves.
  double round(double x) const {
    const double rounded = nearest(x);
    return std::abs(rounded) > largest ? std::copysign(kInfinity, x) : rounded;
  }

  double rounding_variance(double x) const { return square(ulp(x)) / 12; }

  // Where x is known exactly its rounding error is too, and may exceed the average.
  double known_rounding_variance(double x) const {
    const double error = nearest(x) - x;
    return greater(rounding_variance(x), std::isfinite(error) ? square(error) : 0);
  }
};

// The numbers that an output can take: rounded to the compute dtype, then to the one it is stored
// in. Which of the two is coarser can depend on the magnitude, as for bf16 stored as fp16.
struct Grid {
  Format compute;
  Format storage;

  double ulp(double x) const { return greater(compute.ulp(x), storage.ulp(x)); }
  double round(double x) const { return storage.nearest(compute.nearest(x)); }
  bool storage_rounds(double x) const { return storage.ulp(x) > compute.ulp(x); }
};

}  // namespace plumbline::reference
