#include "kernels/emulator/numbers/tensor_core.h"

#include <algorithm>

#include "kernels/emulator/numbers/wide.h"

namespace plumbline::emulator {
namespace {

// Eight columns at a time. Most of the emulator's time is spent here, on its own arrays.
using Floats [[gnu::vector_size(32), gnu::aligned(4), gnu::may_alias]] = float;
using Ints [[gnu::vector_size(32)]] = int32_t;

template <int kGroup>
[[gnu::no_sanitize("address", "undefined")]] void add_group(const Adder& adder, Floats& sums,
                                                            const float* a, const float* b,
                                                            int64_t columns) {
  constexpr int32_t kExponent = 0xFF << 23;
  const auto term = [&](int k, Floats& product) {
    product = a[k] * *reinterpret_cast<const Floats*>(b + k * columns);
  };
  Floats terms[kGroup + 1];
  terms[kGroup] = sums;
  Ints top = Ints{} + (27 << 23);  // the floor of 2^-100 keeps the unit a normal number
  Floats plain = {};
#pragma GCC unroll 33
  for (int k = 0; k <= kGroup; ++k) {
    if (k < kGroup) term(k, terms[k]);
    const Ints power = __builtin_bit_cast(Ints, terms[k]) & kExponent;
    top = power > top ? power : top;
    plain += terms[k];
  }
  const Ints unit = top - (adder.aligned_bits << 23);
  const auto per_unit = __builtin_bit_cast(Floats, (254 << 23) - unit);
  Ints total = {};
#pragma GCC unroll 33
  for (const Floats& each : terms) total += __builtin_convertvector(each * per_unit, Ints);

  // Converting rounds to nearest. Where that went away from zero, step back by one ulp.
  const Floats nearest = __builtin_convertvector(total, Floats);
  const Ints back = __builtin_convertvector(nearest, Ints);
  const Ints overshot = total < 0 ? back < total : back > total;
  const Ints cut = (__builtin_bit_cast(Ints, nearest) + overshot) & -(1 << (23 - adder.sum_bits));
  sums =
      top == kExponent ? plain : __builtin_bit_cast(Floats, cut) * __builtin_bit_cast(Floats, unit);
}

template <int kGroup>
void add_groups(const Adder& adder, const TileProduct& product) {
  const auto [sums, a, b, rows, columns, depth] = product;
  for (int64_t column = 0; column < columns; column += 8) {
    for (int64_t k = 0; k < depth; k += kGroup) {
      for (int64_t row = 0; row < rows; ++row) {
        add_group<kGroup>(adder, *reinterpret_cast<Floats*>(sums + row * columns + column),
                          a + row * depth + k, b + k * columns + column, columns);
      }
    }
  }
}

}  // namespace

Adder adder_of(int arch, Type operands, bool is_wgmma) {
  if (is_wgmma && bits_of(operands) == 8) return {32, 13, 13};
  const int group = (arch >= 90 ? 16 : 8) / (operands == Type::tf32 ? 2 : 1);
  return {group, arch >= 90 ? 25 : 24, 23};
}

void tensor_core_product(const Adder& adder, const TileProduct& product) {
  const int64_t group = std::min<int64_t>(adder.group, product.depth);
  (group == 4    ? widest<add_groups<4>>()
   : group == 8  ? widest<add_groups<8>>()
   : group == 16 ? widest<add_groups<16>>()
                 : widest<add_groups<32>>())(adder, product);
}

}  // namespace plumbline::emulator
