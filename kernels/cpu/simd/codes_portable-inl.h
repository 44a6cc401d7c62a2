// The operations of codes_highway-inl.h on the compiler's generic vectors.

using Integers [[gnu::vector_size(4 * kLanes)]] = int32_t;
using Shorts [[gnu::vector_size(4 * kLanes)]] = int16_t;
using Codes [[gnu::vector_size(2 * kLanes)]] = int8_t;

[[gnu::noinline]] inline U load_codes(const void* from) {
  return reinterpret_cast<U>(__builtin_convertvector(load_as<Codes>(from), Shorts));
}

[[gnu::noinline]] inline U multiply_shorts(U a, U b) {
  const auto odd = [](U u) { return reinterpret_cast<U>(reinterpret_cast<Integers>(u) >> 16); };
  return odd(a << 16) * odd(b << 16) + odd(a) * odd(b);
}

inline U add_in_order(U sum, U term) { return sum + term; }

template <bool kLast>
[[gnu::noinline]] U zip_shorts(U a, U b) {
  Shorts zipped;
  for (int i = 0; i < 2 * kLanes; ++i)
    zipped[i] =
        reinterpret_cast<Shorts>(i % 2 == 0 ? a : b)[i / 8 * 8 + i % 8 / 2 + (kLast ? 4 : 0)];
  return reinterpret_cast<U>(zipped);
}

inline V from_integers(U u) { return __builtin_convertvector(reinterpret_cast<Integers>(u), V); }

inline V load_int8(const void* from) {
  return __builtin_convertvector(reinterpret_cast<Integers>(load_bytes(from) << 24) >> 24, V);
}
inline U larger_integers(U a, U b) { return a > b ? a : b; }
[[gnu::noinline]] inline U byte_magnitudes(U u) {
  return bytes_of([&](size_t i) { return std::abs(static_cast<int8_t>(byte_of(u, i))); });
}
[[gnu::noinline]] inline U bytes_unless_zero(U test, U bytes) {
  return bytes_of([&](size_t i) { return byte_of(test, i) == 0 ? 0 : byte_of(bytes, i); });
}
inline void store_low_bytes(U u, void* to) { store(__builtin_convertvector(u, Bytes), to); }

[[gnu::noinline]] inline void load_fp8(const void* from, V& first, V& second) {
  Halves halves[2];
  store(load_codes(from) << 7 & 0xBF80BF80U, halves);
  first = load_f16(&halves[0]);
  second = load_f16(&halves[1]);
}
