// The inner loop of a simulated member: an op's error and its rounding, in one pass.

#include <nanobind/ndarray.h>
#include <nanobind/stl/array.h>
#include <nanobind/stl/optional.h>

#include <bit>
#include <cmath>

#include "python/native/bindings.h"

namespace plumbline {
namespace {

using Doubles = nanobind::ndarray<double, nanobind::ndim<1>, nanobind::c_contig>;

struct Disturbance {
  std::array<double, 4> noise;  // as precision.Noise: relative, absolute, by exponent, by terms
  double shared;
  double roundoff;
  double smallest_gap;
  double shift;  // 0 rounds to nearest, and 1 on a shifted grid
  std::array<double, 3> keys;
};

// Adding and subtracting this leaves a whole number, and vectorises without SSE4.
constexpr double kWhole = 0x1.8p52;

inline double whole(double x) { return x + kWhole - kWhole; }
inline double signed_fraction(double x) { return x - whole(x); }
inline double power_below(double x) {
  return std::bit_cast<double>(std::bit_cast<uint64_t>(x) & 0x7ff0000000000000);
}

inline double reciprocal_of_power(double power) {
  return std::bit_cast<double>(0x7fe0000000000000 - std::bit_cast<uint64_t>(power));
}

// Each draw is a hash of the value, so equal values err alike.
__attribute__((target_clones("avx2", "default"))) void add_noise(double* values,
                                                                 const double* terms, int64_t count,
                                                                 Disturbance d) {
#pragma omp simd
  for (int64_t i = 0; i < count; ++i) {
    const double y = values[i];
    const double power = power_below(y);
    const double mantissa = y * reciprocal_of_power(power);
    const double exponent =
        std::bit_cast<double>((std::bit_cast<uint64_t>(power) >> 52) | 0x4330000000000000) -
        (0x1p52 + 1023);
    const double relative = d.noise[0] + d.noise[2] * std::abs(exponent);
    const double variance = relative * relative * y * y + d.noise[1] * d.noise[1] +
                            d.noise[3] * d.noise[3] * std::abs(terms[i]);
    const double draw = signed_fraction(mantissa * d.keys[0] + exponent * d.keys[1]);
    const double moved = y + y * d.shared + std::sqrt(12 * variance) * draw;
    // A count, a mask or a position comes out exact in any honest kernel.
    const bool is_slight = variance < 0x1p-26 * y * y && std::abs(y) < 0x1p10;
    const double unit = is_slight || std::abs(y) > 0x1p20 ? mantissa * 0x1p10 : y;
    values[i] = whole(unit) != unit && std::abs(moved) < 1e300 ? moved : y;
  }
}

__attribute__((target_clones("avx2", "default"))) void round_block(double* values, int64_t count,
                                                                   Disturbance d) {
#pragma omp simd
  for (int64_t i = 0; i < count; ++i) {
    const double x = values[i];
    const double own_gap = 2 * d.roundoff * power_below(x);
    const double gap = own_gap > d.smallest_gap ? own_gap : d.smallest_gap;
    const double steps = x * reciprocal_of_power(gap);
    const double cell = whole(steps);
    const double shift = d.shift * signed_fraction(cell * d.keys[1] + d.keys[2]);
    const double rounded = cell == 0 ? 0 : (whole(steps + shift) - shift) * gap;
    values[i] = cell != steps && std::abs(x) < 1e300 ? rounded : x;
  }
}

void disturb(const Doubles& values, const std::optional<Doubles>& terms,
             const std::array<double, 4>& noise, double shared, const std::array<double, 2>& format,
             bool to_nearest, uint64_t seed) {
  const auto key = [&](int place) { return static_cast<double>(seed >> (17 * place) & 0x1ffff); };
  const Disturbance d{
      noise,
      shared,
      format[0],
      format[1],
      to_nearest ? 0.0 : 1.0,
      {0x1p24 + key(0) * M_PI * 64, std::fmod((key(1) + 1) * M_SQRT2, 1.0), key(2) * 0x1p-17}};
  constexpr int64_t kBlock = 1 << 11;  // stays in the first cache between the two loops
  const auto count = static_cast<int64_t>(values.size());
  const bool noisy = noise != decltype(d.noise){} || shared != 0;
#pragma omp parallel for if (count > 1 << 16)
  for (int64_t first = 0; first < count; first += kBlock) {
    double* block = values.data() + first;
    const int64_t size = std::min(kBlock, count - first);
    if (noisy) add_noise(block, terms ? terms->data() + first : block, size, d);
    round_block(block, size, d);
  }
}

}  // namespace

void bind_noise(nanobind::module_& module) {
  namespace nb = nanobind;
  module.def("disturb", disturb, nb::arg().noconvert(), nb::arg().noconvert().none(), nb::arg(),
             nb::arg(), nb::arg(), nb::arg(), nb::arg());
}

}  // namespace plumbline
