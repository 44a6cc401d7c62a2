// The vector operations that the other -inl.h files use, on Highway. Included once per target.
// lanes_portable-inl.h defines the same names. No address need be aligned, except for `stream`.

namespace hn = hwy::HWY_NAMESPACE;

using Floats = hn::ScalableTag<float>;
using Words = hn::RebindToUnsigned<Floats>;
using Halves = hn::Rebind<uint16_t, Floats>;
using Float16s = hn::Rebind<hwy::float16_t, Floats>;
using V = hn::Vec<Floats>;
using U = hn::Vec<Words>;

constexpr int kLanes = HWY_LANES(float);
constexpr int kRegisters = HWY_TARGET == HWY_AVX2 ? 16 : 32;
constexpr bool kHasPairs = HWY_TARGET == HWY_AVX3;

template <class D>
inline hn::Vec<D> load_as(D d, const void* from) {
  return hn::BitCast(d,
                     hn::LoadU(hn::Repartition<uint8_t, D>(), static_cast<const uint8_t*>(from)));
}

template <class Vector>
inline void store(Vector v, void* to) {
  const hn::Repartition<uint8_t, hn::DFromV<Vector>> bytes;
  hn::StoreU(hn::BitCast(bytes, v), bytes, static_cast<uint8_t*>(to));
}

inline V load(const void* from) { return load_as(Floats(), from); }
inline void stream(V v, void* to) { hn::Stream(v, Floats(), static_cast<float*>(to)); }
inline void finish_streaming() { hwy::FlushStream(); }

inline V splat(float value) { return hn::Set(Floats(), value); }
inline U splat_bits(uint32_t value) { return hn::Set(Words(), value); }
inline U bits(V v) { return hn::BitCast(Words(), v); }
inline V from_bits(U u) { return hn::BitCast(Floats(), u); }
template <int kBits>
inline U shift_left(U u) {
  return hn::ShiftLeft<kBits>(u);
}
template <int kBits>
inline U shift_right(U u) {
  return hn::ShiftRight<kBits>(u);
}

// Stops g++ from loading the value again for each use, which makes loads the bottleneck.
inline V in_register(V v) {
#if HWY_ARCH_X86
  asm("" : "+v"(v.raw));
#endif
  return v;
}

inline V mul_add(V a, V b, V c) { return hn::MulAdd(a, b, c); }
inline V larger(V a, V b) { return hn::Max(a, b); }
inline V if_less(V a, V b, V yes, V no) { return hn::IfThenElse(a < b, yes, no); }
inline V zero_if_less(V a, V b, V otherwise) { return hn::IfThenZeroElse(a < b, otherwise); }
inline float sum_of(V v) { return hn::GetLane(hn::SumOfLanes(Floats(), v)); }
inline float max_of(V v) { return hn::GetLane(hn::MaxOfLanes(Floats(), v)); }

// One of the log2(L) rounds that transpose L vectors: the even lanes of a and b, or the odd ones.
// AVX2 shuffles are slow across 128-bit blocks, so there the blocks move only in the last round.
template <bool kOdd, bool kLastRound>
inline V unzip(V a, V b) {
#if HWY_TARGET == HWY_AVX2
  if constexpr (kLastRound) return V{_mm256_permute2f128_ps(a.raw, b.raw, kOdd ? 0x31 : 0x20)};
  return V{_mm256_shuffle_ps(a.raw, b.raw, kOdd ? 0xDD : 0x88)};
#else
  return kOdd ? hn::ConcatOdd(Floats(), b, a) : hn::ConcatEven(Floats(), b, a);
#endif
}
inline V swap_neighbours(V v) { return hn::Reverse2(Floats(), v); }

// Each lane gets the upper half of `low` below that of `high`.
inline U upper_halves(U low, U high) {
#if HWY_TARGET == HWY_AVX2
  return U{_mm256_blend_epi16(shift_right<16>(low).raw, high.raw, 0xAA)};
#else
  return shift_right<16>(low) | (high & splat_bits(0xFFFF0000));
#endif
}

// These three work on each 16 bytes alone. An index is below 16, or 0x80 for a zero.
using Octets = hn::Repartition<uint8_t, Floats>;
inline U byte_table(const uint8_t* sixteen) {
  return hn::BitCast(Words(), hn::LoadDup128(Octets(), sixteen));
}
inline U look_up_bytes(U table, U indices) { return hn::TableLookupBytesOr0(table, indices); }
// A byte of a, then one of b, from their lower or their upper halves.
template <bool kUpper>
inline U zip_bytes(U a, U b) {
  const auto first = hn::BitCast(Octets(), a);
  const auto second = hn::BitCast(Octets(), b);
  return hn::BitCast(Words(), kUpper ? hn::InterleaveUpper(Octets(), first, second)
                                     : hn::InterleaveLower(Octets(), first, second));
}

// kLanes narrow elements, one to a lane.
inline U load_bytes(const void* from) {
  return hn::PromoteTo(Words(), load_as(hn::Rebind<uint8_t, Floats>(), from));
}
inline U load_halves(const void* from) { return hn::PromoteTo(Words(), load_as(Halves(), from)); }
inline void store_halves(U u, void* to) {
  store(hn::DemoteTo(Halves(), hn::BitCast(hn::RebindToSigned<Floats>(), u)), to);
}
inline V load_f16(const void* from) { return hn::PromoteTo(Floats(), load_as(Float16s(), from)); }
inline auto f16_bits(V v) { return hn::BitCast(Halves(), hn::DemoteTo(Float16s(), v)); }
inline void store_f16(V v, void* to) { store(f16_bits(v), to); }
// The bits of a as fp16, then those of b.
inline V join_f16(V a, V b) {
  return hn::BitCast(Floats(),
                     hn::Combine(hn::Repartition<uint16_t, Floats>(), f16_bits(b), f16_bits(a)));
}

// sum + a.even * b.even + a.odd * b.odd, on cells of two bf16 values.
inline V dot_pairs(V sum, [[maybe_unused]] V a, [[maybe_unused]] V b) {
#if HWY_TARGET == HWY_AVX3
  // Highway 1.0 has no target with this instruction, and its intrinsic would need one.
  asm("vdpbf16ps %2, %1, %0" : "+v"(sum.raw) : "v"(a.raw), "v"(b.raw));
#endif
  return sum;
}

// The rest is for targets with pairs. The others only compile it.

// 16 bytes, repeated.
inline V load_quad(const void* from) {
  return from_bits(byte_table(static_cast<const uint8_t*>(from)));
}

// In each 16 bytes: the sums of a's two pairs of lanes, then of b's.
inline V add_neighbours(V a, [[maybe_unused]] V b) {
#if HWY_TARGET == HWY_AVX3
  a = V{_mm512_shuffle_ps(a.raw, b.raw, 0x88)} + V{_mm512_shuffle_ps(a.raw, b.raw, 0xDD)};
#endif
  return a;
}

// a and then b as bf16, to nearest even. Subnormals become zeros.
inline V round_in_order(V a, [[maybe_unused]] V b) {
#if HWY_TARGET == HWY_AVX3
  asm("vcvtne2ps2bf16 %1, %2, %0" : "=v"(a.raw) : "v"(a.raw), "v"(b.raw));
#endif
  return a;
}

// The same as cells, each with a lane of a below that of b.
inline V round_to_pairs(V a, V b) {
  a = round_in_order(a, b);
#if HWY_TARGET == HWY_AVX3
  const U order = hn::Iota(Words(), 0) * splat_bits(0x10001) + splat_bits(kLanes << 16);
  a = from_bits(U{_mm512_permutexvar_epi16(order.raw, bits(a).raw)});
#endif
  return a;
}

// Of the bytes of `low` and then `high`, those that the indices' lower seven bits name.
inline U pick_bytes([[maybe_unused]] U low, [[maybe_unused]] U high, U indices) {
#if HWY_TARGET == HWY_AVX3
  asm("vpermi2b %2, %1, %0" : "+v"(indices.raw) : "v"(low.raw), "v"(high.raw));
#endif
  return indices;
}

// x - floor(x), and 0 for an infinity.
inline V fraction_of(V x) {
#if HWY_TARGET == HWY_AVX3
  asm("vreduceps $9, %1, %0" : "=v"(x.raw) : "v"(x.raw));
#endif
  return x;
}

// factor * 2^floor(x), and 0 if x is below `least`.
inline V scale_by_floor(V factor, [[maybe_unused]] V x, [[maybe_unused]] V least) {
#if HWY_TARGET == HWY_AVX3
  factor.raw =
      _mm512_maskz_scalef_ps(_mm512_cmp_ps_mask(x.raw, least.raw, _CMP_NLT_UQ), factor.raw, x.raw);
#endif
  return factor;
}

#include "kernels/cpu/simd/codes_highway-inl.h"
