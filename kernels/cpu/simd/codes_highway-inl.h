// The vector operations on 8-bit codes and 16-bit integers, on Highway. A U holds 2 * kLanes such
// integers, or kLanes of 32 bits. codes_portable-inl.h defines the same names.

using Integers = hn::RebindToSigned<Floats>;
using Shorts = hn::Repartition<int16_t, Floats>;

inline U load_codes(const void* from) {
  return hn::BitCast(Words(), hn::PromoteTo(Shorts(), load_as(hn::Rebind<int8_t, Shorts>(), from)));
}

// a.even * b.even + a.odd * b.odd
inline U multiply_shorts(U a, U b) {
#if HWY_TARGET == HWY_AVX2
  return U{_mm256_madd_epi16(a.raw, b.raw)};
#elif HWY_TARGET == HWY_AVX3
  return U{_mm512_madd_epi16(a.raw, b.raw)};
#else
  const auto odd = [](U u) { return hn::ShiftRight<16>(hn::BitCast(Integers(), u)); };
  return hn::BitCast(Words(), odd(shift_left<16>(a)) * odd(shift_left<16>(b)) + odd(a) * odd(b));
#endif
}

// g++ would regroup a chain of integer sums into a tree, for which the registers are too few.
inline U add_in_order(U sum, U term) {
#if HWY_ARCH_X86
  asm("vpaddd %1, %0, %0" : "+v"(sum.raw) : "v"(term.raw));
  return sum;
#else
  return sum + term;
#endif
}

// Of every eight integers, pairs a's first four with b's, or the last four.
template <bool kLast>
inline U zip_shorts(U a, U b) {
  const auto x = hn::BitCast(Shorts(), a);
  const auto y = hn::BitCast(Shorts(), b);
  return hn::BitCast(
      Words(), kLast ? hn::InterleaveUpper(Shorts(), x, y) : hn::InterleaveLower(Shorts(), x, y));
}

inline V from_integers(U u) { return hn::ConvertTo(Floats(), hn::BitCast(Integers(), u)); }

inline V load_int8(const void* from) {
  return hn::ConvertTo(Floats(),
                       hn::PromoteTo(Integers(), load_as(hn::Rebind<int8_t, Floats>(), from)));
}
inline U larger_integers(U a, U b) { return hn::Max(a, b); }
// Of signed bytes. That of -128 is 128.
inline U byte_magnitudes(U u) {
  return hn::BitCast(Words(), hn::Abs(hn::BitCast(hn::Repartition<int8_t, Floats>(), u)));
}
inline U bytes_unless_zero(U test, U bytes) {
  const auto is_zero = hn::BitCast(Octets(), test) == hn::Zero(Octets());
  return hn::BitCast(Words(), hn::IfThenZeroElse(is_zero, hn::BitCast(Octets(), bytes)));
}
// The lowest byte of each lane.
inline void store_low_bytes(U u, void* to) { store(hn::U8FromU32(u & splat_bits(0xFF)), to); }

// An fp8 code's bits, moved to where fp16 has them, are its value over kFp8Shortfall.
inline void load_fp8(const void* from, V& first, V& second) {
  const U moved = hn::BitCast(Words(), hn::ShiftLeft<7>(hn::BitCast(Shorts(), load_codes(from))));
  const auto halves =
      hn::BitCast(hn::Repartition<uint16_t, Floats>(), moved & splat_bits(0xBFFFBFFF));
  first = hn::PromoteTo(Floats(), hn::BitCast(Float16s(), hn::LowerHalf(Halves(), halves)));
  second = hn::PromoteTo(Floats(), hn::BitCast(Float16s(), hn::UpperHalf(Halves(), halves)));
}
