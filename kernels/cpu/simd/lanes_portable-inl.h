// The operations of lanes_highway-inl.h on the compiler's generic vectors, at any width. They serve
// hosts with neither AVX2 nor NEON, where Highway 1.0 truncates fp16 and loses its infinities, and
// let the tests run the 16-lane and bf16-pair code on any host.
// The including file defines kLanes, kRegisters and kHasPairs.

using V [[gnu::vector_size(4 * kLanes)]] = float;
using U [[gnu::vector_size(4 * kLanes)]] = uint32_t;
using Halves [[gnu::vector_size(2 * kLanes)]] = uint16_t;
using Bytes [[gnu::vector_size(kLanes)]] = uint8_t;

template <class Vector>
inline Vector load_as(const void* from) {
  Vector v;
  std::memcpy(&v, from, sizeof v);
  return v;
}

template <class Vector>
inline void store(Vector v, void* to) {
  std::memcpy(to, &v, sizeof v);
}

inline V load(const void* from) { return load_as<V>(from); }
inline void stream(V v, void* to) {
  // The real instruction faults too.
  if (reinterpret_cast<uintptr_t>(to) % sizeof v != 0) __builtin_trap();
  store(v, to);
}
inline void finish_streaming() {}

inline U bits(V v) { return reinterpret_cast<U>(v); }
inline V from_bits(U u) { return reinterpret_cast<V>(u); }
inline U splat_bits(uint32_t value) { return U{} + value; }
inline V splat(float value) { return from_bits(splat_bits(__builtin_bit_cast(uint32_t, value))); }
template <int kBits>
inline U shift_left(U u) {
  return u << kBits;
}
template <int kBits>
inline U shift_right(U u) {
  return u >> kBits;
}

inline V in_register(V v) { return v; }

inline V mul_add(V a, V b, V c) { return a * b + c; }
inline V if_less(V a, V b, V yes, V no) { return a < b ? yes : no; }
inline V larger(V a, V b) { return if_less(b, a, a, b); }
inline V zero_if_less(V a, V b, V otherwise) { return if_less(a, b, V{}, otherwise); }

template <int kFirst, size_t... kLane>
inline V every_other(V a, V b, std::index_sequence<kLane...> /*lanes*/) {
  return __builtin_shufflevector(a, b, (2 * kLane + kFirst)...);
}
inline V evens(V a, V b) { return every_other<0>(a, b, std::make_index_sequence<kLanes>()); }
inline V odds(V a, V b) { return every_other<1>(a, b, std::make_index_sequence<kLanes>()); }
template <bool kOdd, bool kLastRound>
inline V unzip(V a, V b) {
  return kOdd ? odds(a, b) : evens(a, b);
}

template <size_t... kLane>
inline V swap_neighbours(V v, std::index_sequence<kLane...> /*lanes*/) {
  return __builtin_shufflevector(v, v, (kLane ^ 1U)...);
}
inline V swap_neighbours(V v) { return swap_neighbours(v, std::make_index_sequence<kLanes>()); }

inline float sum_of(V v) {
  for (int width = kLanes; width > 1; width /= 2) v = evens(v, v) + odds(v, v);
  return v[0];
}
inline float max_of(V v) {
  for (int width = kLanes; width > 1; width /= 2) v = larger(evens(v, v), odds(v, v));
  return v[0];
}

inline U bytes_of(const auto& byte_at) {
  uint8_t bytes[sizeof(U)];
  for (size_t i = 0; i < sizeof(U); ++i) bytes[i] = byte_at(i);
  return load_as<U>(bytes);
}
inline uint8_t byte_of(const U& u, size_t i) { return reinterpret_cast<const uint8_t*>(&u)[i]; }
inline U byte_table(const uint8_t* sixteen) {
  return bytes_of([&](size_t i) { return sixteen[i % 16]; });
}
[[gnu::noinline]] inline U look_up_bytes(U table, U indices) {
  return bytes_of([&](size_t i) {
    return byte_of(indices, i) < 16 ? byte_of(table, i / 16 * 16 + byte_of(indices, i)) : 0;
  });
}
template <bool kUpper>
[[gnu::noinline]] inline U zip_bytes(U a, U b) {
  return bytes_of([&](size_t i) {
    return byte_of(i % 2 == 0 ? a : b, i / 16 * 16 + (kUpper ? 8 : 0) + i % 16 / 2);
  });
}

inline U upper_halves(U low, U high) { return low >> 16 | (high & 0xFFFF0000U); }
inline U load_bytes(const void* from) { return __builtin_convertvector(load_as<Bytes>(from), U); }
inline U load_halves(const void* from) { return __builtin_convertvector(load_as<Halves>(from), U); }
inline void store_halves(U u, void* to) { store(__builtin_convertvector(u, Halves), to); }

[[gnu::noinline]] inline V load_f16(const void* from) {
  const U half = load_halves(from);
  const U magnitude = (half & 0x7FFFU) << 13;
  const U finite = bits(from_bits(magnitude) * 0x1p112F);
  return from_bits((magnitude >= 0x0F800000U ? magnitude | 0x7F800000U : finite) | (half & 0x8000U)
                                                                                       << 16);
}

[[gnu::noinline]] inline void store_f16(V v, void* to) {
  const U magnitude = bits(v) & 0x7FFFFFFFU;
  const U normal = (magnitude - (112U << 23) + 0xFFFU + (magnitude >> 13 & 1U)) >> 13;
  // Beside 0.5, an fp32 ulp is as large as a subnormal fp16 one.
  const U subnormal = bits(from_bits(magnitude) + 0.5F) - 0x3F000000U;
  const U special = magnitude > 0x7F800000U ? splat_bits(0x7E00) : splat_bits(0x7C00);
  const U half = magnitude < 113U << 23 ? subnormal : magnitude < 143U << 23 ? normal : special;
  store_halves(half | (bits(v) >> 16 & 0x8000U), to);
}

inline V join_f16(V a, V b) {
  Halves both[2];
  store_f16(a, &both[0]);
  store_f16(b, &both[1]);
  return load(both);
}

// As vdpbf16ps: the odd product first, and subnormals read and written as zeros.
inline V dot_pairs(V sum, V a, V b) {
  const auto flushed = [](U u) { return from_bits((u & 0x7F800000U) == 0 ? U{} : u); };
  sum = flushed(bits(sum)) + flushed(bits(a) & 0xFFFF0000U) * flushed(bits(b) & 0xFFFF0000U);
  return flushed(bits(sum + flushed(bits(a) << 16) * flushed(bits(b) << 16)));
}

inline V load_quad(const void* from) {
  V repeated;
  for (size_t at = 0; at < sizeof(V); at += 16)
    std::memcpy(reinterpret_cast<char*>(&repeated) + at, from, 16);
  return repeated;
}

template <size_t... kLane>
inline V add_neighbours(V a, V b, std::index_sequence<kLane...> /*lanes*/) {
  return __builtin_shufflevector(a, b,
                                 (kLane / 4 * 4 + kLane % 2 * 2 + kLane / 2 % 2 * kLanes)...) +
         __builtin_shufflevector(a, b,
                                 (kLane / 4 * 4 + kLane % 2 * 2 + kLane / 2 % 2 * kLanes + 1)...);
}
inline V add_neighbours(V a, V b) {
  return add_neighbours(a, b, std::make_index_sequence<kLanes>());
}

inline V round_to_pairs(V a, V b) {
  const auto rounded = [](U u) {
    const U nearest =
        (u & 0x7FFFFFFFU) > 0x7F800000U ? u | 0x400000U : u + 0x7FFFU + (u >> 16 & 1U);
    return (u & 0x7F800000U) == 0 ? U{} : nearest;
  };
  return from_bits(upper_halves(rounded(bits(a)), rounded(bits(b))));
}
inline V round_in_order(V a, V b) { return round_to_pairs(evens(a, b), odds(a, b)); }

[[gnu::noinline]] inline U pick_bytes(U low, U high, U indices) {
  return bytes_of([&](size_t i) {
    const size_t index = byte_of(indices, i) % (2 * sizeof(U));
    return byte_of(index < sizeof(U) ? low : high, index % sizeof(U));
  });
}

inline V floor_of(V x) {
  const V nearest = (x + 0x1.8p23F) - 0x1.8p23F;
  return nearest > x ? nearest - 1 : nearest;
}
inline V fraction_of(V x) { return x < -0x1p22F ? V{} : x - floor_of(x); }
inline V scale_by_floor(V factor, V x, V least) {
  return zero_if_less(x, least, factor * from_bits(bits(floor_of(x) + (0x1.8p23F + 127)) << 23));
}

#include "kernels/cpu/simd/codes_portable-inl.h"
