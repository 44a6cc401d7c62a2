#pragma once

// How each format's 256 values come into AVX2 registers. A value is
// scale * (code - kZero) + offset, with a scale for each kGroup values.
//   codes(chunk, block): the 32 codes of a block, in order.
//   scales(chunk, half): those of the eight blocks or, with groups of 16, of four blocks' first
//   groups and then of their second ones.

#include <immintrin.h>

#include "kernels/cpu/formats/ggml_blocks/integer_product.h"
#include "kernels/cpu/tensor_access.h"

namespace plumbline::cpu::avx2_chunks {

inline __m128i load16(const void* from) {
  return _mm_loadu_si128(static_cast<const __m128i*>(from));
}
inline __m256i load32(const void* from) {
  return _mm256_loadu_si256(static_cast<const __m256i*>(from));
}
inline __m256i masked(__m256i bytes, int mask) {
  return _mm256_and_si256(bytes, _mm256_set1_epi8(static_cast<char>(mask)));
}
inline __m256 fp16_splat(const std::byte* from) {
  return _mm256_cvtph_ps(_mm_set1_epi16(read_as<int16_t>(from)));
}

// Sixteen bytes' low halves, then their high ones.
inline __m256i halves(const std::byte* from) {
  return masked(
      _mm256_srlv_epi64(_mm256_broadcastsi128_si256(load16(from)), _mm256_setr_epi64x(0, 0, 4, 4)),
      15);
}

// Eight fp16 values, kStride bytes apart. Each is loaded so that it lands in its own lane.
template <int kStride>
inline __m256 fp16_every(const std::byte* from) {
  const auto lane = [&](int i) { return load16(from + i * (kStride - 2)); };
  const auto pair = [&](int i) { return _mm_blend_epi16(lane(i), lane(i + 1), 0xAA); };
  return _mm256_cvtph_ps(_mm_blend_epi32(_mm_blend_epi32(pair(0), pair(2), 2),
                                         _mm_blend_epi32(pair(4), pair(6), 8), 12));
}

template <const WeightFormat& kOwn, int kOwnZero, int kOwnGroup = 32>
struct Traits {
  static constexpr const WeightFormat& kFormat = kOwn;
  static constexpr int kZero = kOwnZero;
  static constexpr int kGroup = kOwnGroup;
  static constexpr bool kOffsets = false;
  // The codes are signed bytes, whose products do not add up in 16 bits.
  static constexpr bool kSigned = false;

  static __m256 scales(const std::byte* chunk, int /*half*/) {
    return fp16_every<kOwn.block_bytes>(chunk);
  }
  static __m256 offsets(const std::byte* /*chunk*/) { return _mm256_setzero_ps(); }
};

struct Q8_0 : Traits<kQ8_0, 0> {
  static constexpr bool kSigned = true;
  static __m256i codes(const std::byte* chunk, int block) { return load32(chunk + 34 * block + 2); }
};

struct Q4_0 : Traits<kQ4_0, 8> {
  static __m256i codes(const std::byte* chunk, int block) { return halves(chunk + 18 * block + 2); }
};

struct Q5_0 : Traits<kQ5_0, 16> {
  static __m256i codes(const std::byte* chunk, int block) {
    constexpr int64_t kEach = 0x0101010101010101;
    const __m256i own_bit = _mm256_set1_epi64x(static_cast<int64_t>(0x8040201008040201));
    const __m256i fifth =
        _mm256_shuffle_epi8(_mm256_set1_epi32(read_as<int32_t>(chunk + 22 * block + 2)),
                            _mm256_setr_epi64x(0, kEach, 2 * kEach, 3 * kEach));
    return _mm256_or_si256(
        halves(chunk + 22 * block + 6),
        masked(_mm256_cmpeq_epi8(_mm256_and_si256(fifth, own_bit), own_bit), 16));
  }
};

struct Q4_K : Traits<kQ4_K, 0> {
  static constexpr bool kOffsets = true;
  static __m256i codes(const std::byte* chunk, int block) {
    const __m256i both = load32(chunk + 16 + block / 2 * 32);
    return masked(block % 2 == 0 ? both : _mm256_srli_epi16(both, 4), 15);
  }
  static __m256 scales(const std::byte* chunk, int /*half*/) { return factors(chunk, 0); }
  static __m256 offsets(const std::byte* chunk) {
    return _mm256_sub_ps(_mm256_setzero_ps(), factors(chunk, 1));
  }

 private:
  // The six-bit scales, or the minima, times their fp16 factor.
  static __m256 factors(const std::byte* chunk, int which) {
    const auto own = read_as<uint32_t>(chunk + 4 + 4 * which);
    const uint32_t later =
        (read_as<uint32_t>(chunk + 12) >> 4 * which & 0x0F0F0F0F) | (own >> 2 & 0x30303030);
    const auto bytes = static_cast<int64_t>(uint64_t{later} << 32 | (own & 0x3F3F3F3F));
    return _mm256_mul_ps(_mm256_cvtepi32_ps(_mm256_cvtepu8_epi32(_mm_cvtsi64_si128(bytes))),
                         fp16_splat(chunk + 2 * which));
  }
};

struct Q6_K : Traits<kQ6_K, 32, 16> {
  static __m256i codes(const std::byte* chunk, int block) {
    const __m256i low = load32(chunk + block / 4 * 64 + block % 2 * 32);
    const __m256i high = load32(chunk + 128 + block / 4 * 32);
    const int place = block % 4;
    const __m256i top = place < 2    ? _mm256_slli_epi16(high, 4 - 2 * place)
                        : place == 2 ? high
                                     : _mm256_srli_epi16(high, 2);
    return _mm256_or_si256(masked(place < 2 ? low : _mm256_srli_epi16(low, 4), 15),
                           masked(top, 0x30));
  }
  static __m256 scales(const std::byte* chunk, int half) {
    const __m128i bytes =
        _mm_shuffle_epi8(_mm_cvtsi64_si128(read_as<int64_t>(chunk + 192 + 8 * half)),
                         _mm_cvtsi64_si128(0x0705030106040200));
    return _mm256_mul_ps(_mm256_cvtepi32_ps(_mm256_cvtepi8_epi32(bytes)), fp16_splat(chunk + 208));
  }
};

}  // namespace plumbline::cpu::avx2_chunks
