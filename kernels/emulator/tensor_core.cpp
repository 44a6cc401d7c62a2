#include "kernels/emulator/tensor_core.h"

#include <cstring>

#include "kernels/emulator/numbers.h"

namespace plumbline::cuda::emulator {

namespace {

// Four columns at a time. Most of the emulator's time is spent here, on its own arrays.
using Floats [[gnu::vector_size(16), gnu::aligned(4), gnu::may_alias]] = float;
using Ints [[gnu::vector_size(16)]] = int32_t;

constexpr int kGroup = 8;
constexpr int kFractionBits = 24;
constexpr int kExponentShift = 23;
constexpr int32_t kExponentMask = 0xFF << kExponentShift;

[[gnu::no_sanitize("address", "undefined")]] Floats add_group(Floats sums, const float* a,
                                                              const float* b, int64_t columns) {
  Floats terms[kGroup + 1] = {sums};
  Floats plain = sums;
#pragma GCC unroll 8
  for (int k = 0; k < kGroup; ++k) {
    terms[k + 1] = a[k] * *reinterpret_cast<const Floats*>(b + k * columns);
    plain += terms[k + 1];
  }
  Floats top = Floats{} + 0x1p-100F;  // the floor keeps the unit below a normal number
#pragma GCC unroll 9
  for (const Floats term : terms) {
    const auto power = __builtin_bit_cast(Floats, __builtin_bit_cast(Ints, term) & kExponentMask);
    top = power > top ? power : top;
  }
  const Floats unit = top / (1 << kFractionBits);
  const Floats per_unit = 1 / unit;
  Ints total = {};
#pragma GCC unroll 9
  for (const Floats term : terms) total += __builtin_convertvector(term * per_unit, Ints);

  // Converting rounds to nearest. Where that went away from zero, step back by one ulp.
  const Floats nearest = __builtin_convertvector(total, Floats);
  const Ints back = __builtin_convertvector(nearest, Ints);
  const Ints overshot = total < 0 ? back < total : back > total;
  const auto truncated = __builtin_bit_cast(Floats, __builtin_bit_cast(Ints, nearest) + overshot);
  return plain * 0 == 0 ? truncated * unit : plain;
}

}  // namespace

void tensor_core_step(float* sums, const float* a, const float* b, int64_t columns) {
  for (int64_t column = 0; column < columns; column += 4) {
    Floats& some = *reinterpret_cast<Floats*>(sums + column);
    for (int k = 0; k < kProductsPerStep; k += kGroup) {
      some = add_group(some, a + k, b + k * columns + column, columns);
    }
  }
}

void widen_values(DType dtype, const void* from, int64_t count, float* to, int64_t stride) {
  const auto* bytes = static_cast<const char*>(from);
  for (int64_t i = 0; i < count; ++i) {
    if (dtype == DType::f32) {
      std::memcpy(&to[i * stride], bytes + i * sizeof(float), sizeof(float));
      continue;
    }
    uint16_t bits = 0;
    std::memcpy(&bits, bytes + i * sizeof(bits), sizeof(bits));
    to[i * stride] = dtype == DType::f16 ? widen(Half{bits}) : widen(BFloat16{bits});
  }
}

}  // namespace plumbline::cuda::emulator
