// vpmaddubsw multiplies unsigned codes by signed inputs, and adds neighbours in 16 bits. A group's
// sum fits those once the zero is taken out, so the sums may wrap around on the way there.

#include <hwy/base.h>

#include <cmath>
#include <cstring>

#include "kernels/cpu/formats/ggml_blocks/integer_product.h"
#include "kernels/cpu/tensor_access.h"

#ifdef __x86_64__
#include <immintrin.h>

HWY_PUSH_ATTRIBUTES("avx2,fma,f16c")

#include "kernels/cpu/formats/ggml_blocks/chunks_avx2.h"

namespace plumbline::cpu::avx2_chunks {
namespace {

template <class F>
constexpr CodeForm kFormOf = {F::kGroup, F::kSigned, F::kOffsets};

template <class F>
constexpr int64_t bytes_of(int64_t values) {
  return values / F::kFormat.block_values * F::kFormat.block_bytes;
}

inline void store32(__m256i value, void* to) {
  _mm256_storeu_si256(static_cast<__m256i*>(to), value);
}
inline __m256i pair_sums(__m256i shorts) { return _mm256_madd_epi16(shorts, _mm256_set1_epi16(1)); }

// Returns the scale, which is NaN if any value is not finite.
inline float quantise_block(const float* values, int8_t* codes) {
  __m256 parts[4];
  __m256i sizes = _mm256_setzero_si256();
  for (int i = 0; i < 4; ++i) {
    parts[i] = _mm256_loadu_ps(values + 8 * i);
    sizes = _mm256_max_epi32(
        sizes, _mm256_and_si256(_mm256_castps_si256(parts[i]), _mm256_set1_epi32(INT32_MAX)));
  }
  sizes = _mm256_max_epi32(sizes, _mm256_permute2x128_si256(sizes, sizes, 1));
  sizes = _mm256_max_epi32(sizes, _mm256_shuffle_epi32(sizes, 0x4E));
  sizes = _mm256_max_epi32(sizes, _mm256_shuffle_epi32(sizes, 0xB1));
  const float largest = _mm256_cvtss_f32(_mm256_castsi256_ps(sizes));
  // The reciprocal of a smaller one would overflow.
  const bool usable = largest > 0x1p-120F && std::isfinite(largest);
  const __m256 factor = _mm256_set1_ps(usable ? 127 / largest : 0);
  __m256i wide[4];
  for (int i = 0; i < 4; ++i) wide[i] = _mm256_cvtps_epi32(_mm256_mul_ps(parts[i], factor));
  const __m256i bytes = _mm256_packs_epi16(_mm256_packs_epi32(wide[0], wide[1]),
                                           _mm256_packs_epi32(wide[2], wide[3]));
  store32(_mm256_permutevar8x32_epi32(bytes, _mm256_setr_epi32(0, 4, 1, 5, 2, 6, 3, 7)), codes);
  return std::isfinite(largest) ? largest / 127 : NAN;
}

template <class F>
void quantise_chunk(const float* row, int64_t depth, int64_t chunk, InputChunk& out) {
  out = {};
  for (int block = repeated_blocks(depth, chunk); block < kChunkBlocks; ++block) {
    int8_t* codes = out.codes + 32 * block;
    const float scale = quantise_block(row + first_value(depth, chunk) + 32 * block, codes);
    __m256i sums = _mm256_maddubs_epi16(_mm256_set1_epi8(1), load32(codes));
    sums = _mm256_add_epi16(sums, _mm256_shuffle_epi32(sums, 0x4E));
    sums = _mm256_add_epi16(sums, _mm256_shuffle_epi32(sums, 0xB1));
    const __m128i groups[2] = {_mm256_castsi256_si128(sums), _mm256_extracti128_si256(sums, 1)};
    const __m128i whole = _mm_add_epi16(groups[0], groups[1]);
    for (int group = 0; group < 32 / F::kGroup; ++group) {
      const int32_t zeros = _mm_cvtsi128_si32(_mm_mullo_epi16(
          F::kGroup == 32 ? whole : groups[group], _mm_set1_epi16(F::kSigned ? -1 : -F::kZero)));
      std::memcpy(out.zeros[kFormOf<F>.slot(block, group)], &zeros, sizeof zeros);
      out.scales[kFormOf<F>.slot(block, group)] = scale;
    }
    out.sums[block] =
        scale * static_cast<float>(_mm_cvtsi128_si32(_mm_madd_epi16(whole, _mm_set1_epi16(1))));
  }
}

// A lane is two 16-bit sums or, for signed codes, one of 32 bits.
template <class F>
inline __m256i lane_products(__m256i codes, __m256i inputs) {
  if constexpr (!F::kSigned) return _mm256_maddubs_epi16(codes, inputs);
  return pair_sums(_mm256_maddubs_epi16(_mm256_abs_epi8(codes), _mm256_sign_epi8(inputs, codes)));
}

template <class F>
inline __m256i add_lanes(__m256i a, __m256i b) {
  return F::kSigned ? _mm256_add_epi32(a, b) : _mm256_add_epi16(a, b);
}

template <class F>
inline __m256 widen_lanes(__m256i lanes) {
  return _mm256_cvtepi32_ps(F::kSigned ? lanes : pair_sums(lanes));
}

// Of four blocks: the sums of their first 16 products, and then those of their last 16.
template <class F>
inline __m256i four_block_sums(const std::byte* chunk, const InputChunk& input, int first) {
  __m256i pairs[2];
#pragma GCC unroll 2
  for (int i = 0; i < 2; ++i) {
    const int block = first + 2 * i;
    const __m256i a = lane_products<F>(F::codes(chunk, block), load32(input.codes + 32 * block));
    const __m256i b =
        lane_products<F>(F::codes(chunk, block + 1), load32(input.codes + 32 * block + 32));
    pairs[i] = add_lanes<F>(_mm256_unpacklo_epi32(a, b), _mm256_unpackhi_epi32(a, b));
  }
  return add_lanes<F>(_mm256_unpacklo_epi64(pairs[0], pairs[1]),
                      _mm256_unpackhi_epi64(pairs[0], pairs[1]));
}

template <class F>
inline __m256 chunk_products(const std::byte* chunk, const InputChunk& input) {
  const auto scaled = [&](__m256i lanes, int half) {
    if (F::kZero != 0) lanes = _mm256_add_epi16(lanes, load32(input.zeros[8 * half]));
    return _mm256_mul_ps(widen_lanes<F>(lanes), _mm256_loadu_ps(input.scales + 8 * half));
  };
  const __m256i low = four_block_sums<F>(chunk, input, 0);
  const __m256i high = four_block_sums<F>(chunk, input, 4);
  if constexpr (F::kGroup == 16) {
    return _mm256_fmadd_ps(scaled(low, 0), F::scales(chunk, 0),
                           _mm256_mul_ps(scaled(high, 1), F::scales(chunk, 1)));
  }
  const __m256i lanes =
      add_lanes<F>(_mm256_blend_epi32(low, high, 0xF0), _mm256_permute2x128_si256(low, high, 0x21));
  const __m256 products = _mm256_mul_ps(scaled(lanes, 0), F::scales(chunk, 0));
  if constexpr (!F::kOffsets) return products;
  return _mm256_fmadd_ps(F::offsets(chunk), _mm256_loadu_ps(input.sums), products);
}

inline float sum_of_lanes(__m256 v) {
  __m128 sum = _mm_add_ps(_mm256_castps256_ps128(v), _mm256_extractf128_ps(v, 1));
  sum = _mm_add_ps(sum, _mm_movehl_ps(sum, sum));
  return _mm_cvtss_f32(_mm_add_ss(sum, _mm_movehdup_ps(sum)));
}

// Memory delivers a few long runs of rows, read in step, faster than one.
template <class F>
[[gnu::flatten]] void dot_rows(const Rows& rows, int64_t depth, const InputChunk* input,
                               float* out) {
  constexpr int kRuns = 4;
  constexpr int64_t kAhead = 768;
  constexpr int64_t kBytes = bytes_of<F>(kChunkValues);
  const int64_t run = ceil_div(rows.count, kRuns);
  for (int64_t row = 0; row < run; ++row) {
    int64_t places[kRuns];
    const std::byte* starts[kRuns];
    __m256 sums[kRuns];
#pragma GCC unroll 4
    for (int i = 0; i < kRuns; ++i) {
      places[i] = std::min(i * run + row, rows.count - 1);
      starts[i] = rows[places[i]];
      sums[i] = _mm256_setzero_ps();
    }
    for (int64_t chunk = 0; chunk < chunks_in_row(depth); ++chunk) {
      const int64_t offset = bytes_of<F>(first_value(depth, chunk));
#pragma GCC unroll 4
      for (int i = 0; i < kRuns; ++i) {
#pragma GCC unroll 5
        for (int64_t line = 0; line < kBytes; line += kCacheLine)
          prefetch(starts[i], offset + kAhead + line);
        sums[i] = _mm256_add_ps(sums[i], chunk_products<F>(starts[i] + offset, input[chunk]));
        // Or g++ keeps the inputs for the next row, and spills them.
        asm volatile("" ::: "memory");
      }
    }
#pragma GCC unroll 4
    for (int i = 0; i < kRuns; ++i) out[places[i]] = sum_of_lanes(sums[i]);
  }
}

// Writes lane i of the eight vectors to `to + 64 i` bytes.
inline void store_transposed(const __m256i (&rows)[8], void* to) {
  __m256i pairs[8];
  __m256i quads[8];
#pragma GCC unroll 4
  for (int i = 0; i < 8; i += 2) {
    pairs[i] = _mm256_unpacklo_epi32(rows[i], rows[i + 1]);
    pairs[i + 1] = _mm256_unpackhi_epi32(rows[i], rows[i + 1]);
  }
#pragma GCC unroll 4
  for (int i = 0; i < 4; ++i) {
    const int from = i / 2 * 4 + i % 2;
    quads[2 * i] = _mm256_unpacklo_epi64(pairs[from], pairs[from + 2]);
    quads[2 * i + 1] = _mm256_unpackhi_epi64(pairs[from], pairs[from + 2]);
  }
#pragma GCC unroll 4
  for (int i = 0; i < 4; ++i) {
    auto* bytes = static_cast<std::byte*>(to) + 64 * i;
    store32(_mm256_permute2x128_si256(quads[i], quads[i + 4], 0x20), bytes);
    store32(_mm256_permute2x128_si256(quads[i], quads[i + 4], 0x31), bytes + 256);
  }
}

template <class F>
[[gnu::flatten]] void pack_panel(const Rows& rows, int64_t depth, int64_t first,
                                 IntegerPanel& panel) {
  for (int64_t chunk = first; chunk < std::min(first + kSlabChunks, chunks_in_row(depth));
       ++chunk) {
    IntegerPanel::Chunk& to = panel.chunks[chunk - first];
    for (int row = 0; row < kIntegerPanelRows; row += 8) {
      const std::byte* from[8];
      for (int i = 0; i < 8; ++i) {
        from[i] = rows[std::min<int64_t>(row + i, rows.count - 1)] +
                  bytes_of<F>(first_value(depth, chunk));
        for (int64_t line = 0; line < bytes_of<F>(kChunkValues); line += kCacheLine)
          prefetch(from[i], kIntegerPanelRows * rows.stride + line);
      }
      const auto transpose = [&](void* place, const auto& vector_of) {
        __m256i vectors[8];
#pragma GCC unroll 8
        for (int i = 0; i < 8; ++i) vectors[i] = vector_of(from[i]);
        store_transposed(vectors, place);
      };
#pragma GCC unroll 8
      for (int block = 0; block < kChunkBlocks; ++block)
        transpose(to.codes[8 * block][row],
                  [&](const std::byte* at) { return F::codes(at, block); });
      for (int half = 0; half < 32 / F::kGroup; ++half) {
        transpose(&to.scales[8 * half][row],
                  [&](const std::byte* at) { return _mm256_castps_si256(F::scales(at, half)); });
      }
      if (!F::kOffsets) continue;
      transpose(&to.offsets[0][row],
                [&](const std::byte* at) { return _mm256_castps_si256(F::offsets(at)); });
    }
  }
}

inline __m256i splat_lane(const void* from) {
  return _mm256_set1_epi32(read_as<int32_t>(static_cast<const std::byte*>(from)));
}

// One group of 16 rows and four tokens. The fp32 sums stay in memory, for want of registers.
template <class F>
inline void multiply_group(const IntegerPanel::Chunk& panel, const InputChunk* input, int block,
                           int group, float* sums) {
  constexpr int kTokens = kIntegerTileTokens;
  const int slot = kFormOf<F>.slot(block, group);
  const int first = (32 * block + 16 * group) / 4;
  __m256i lanes[kTokens][2];
#pragma GCC unroll 8
  for (int quad = 0; quad < F::kGroup / 4; ++quad) {
    const __m256i codes[2] = {load32(panel.codes[first + quad][0]),
                              load32(panel.codes[first + quad][8])};
#pragma GCC unroll 4
    for (int token = 0; token < kTokens; ++token) {
      const InputChunk& own = input[token * kSlabChunks];
      const __m256i inputs = splat_lane(own.codes + 4 * (first + quad));
#pragma GCC unroll 2
      for (int half = 0; half < 2; ++half) {
        __m256i& lane = lanes[token][half];
        const __m256i products = lane_products<F>(codes[half], inputs);
        lane = quad > 0        ? add_lanes<F>(lane, products)
               : F::kZero != 0 ? _mm256_add_epi16(splat_lane(own.zeros[slot]), products)
                               : products;
        // Or g++ regroups the sums into a tree, for which the registers are too few.
        asm volatile("" : "+x"(lane));
      }
    }
  }
#pragma GCC unroll 4
  for (int token = 0; token < kTokens; ++token) {
    const InputChunk& own = input[token * kSlabChunks];
#pragma GCC unroll 2
    for (int half = 0; half < 2; ++half) {
      float* place = sums + token * kIntegerPanelRows + 8 * half;
      __m256 sum = _mm256_fmadd_ps(
          _mm256_mul_ps(widen_lanes<F>(lanes[token][half]), _mm256_set1_ps(own.scales[slot])),
          _mm256_loadu_ps(&panel.scales[slot][8 * half]), _mm256_loadu_ps(place));
      if (F::kOffsets) {
        sum = _mm256_fmadd_ps(_mm256_loadu_ps(&panel.offsets[block][8 * half]),
                              _mm256_set1_ps(own.sums[block]), sum);
      }
      _mm256_storeu_ps(place, sum);
    }
  }
}

template <class F>
[[gnu::flatten]] void multiply_panel(const IntegerPanel& panel, int64_t depth, int64_t first,
                                     const InputChunk* input, int64_t tokens, float* sums) {
  const int64_t chunks = std::min(kSlabChunks, chunks_in_row(depth) - first);
  for (int64_t token = 0; token < tokens; token += kIntegerTileTokens) {
    for (int64_t chunk = 0; chunk < chunks; ++chunk) {
      const InputChunk* own = input + token * kSlabChunks + chunk;
      for (int block = repeated_blocks(depth, first + chunk); block < kChunkBlocks; ++block) {
        // The next tile's inputs, which come from L2 or beyond.
        const auto* next = reinterpret_cast<const std::byte*>(input + token * kSlabChunks);
        for (int64_t line = 0; line < 4; ++line) {
          prefetch(next, sizeof(InputChunk) * kIntegerTileTokens * (kSlabChunks + chunk) +
                             block * sizeof(InputChunk) / 2 + line * kCacheLine);
        }
        for (int group = 0; group < 32 / F::kGroup; ++group)
          multiply_group<F>(panel.chunks[chunk], own, block, group,
                            sums + token * kIntegerPanelRows);
      }
    }
  }
}

}  // namespace
}  // namespace plumbline::cpu::avx2_chunks

HWY_POP_ATTRIBUTES
HWY_PUSH_ATTRIBUTES("avx512f,avx512vnni")

#include "kernels/cpu/formats/ggml_blocks/vnni_panel.h"

namespace plumbline::cpu::avx2_chunks {
namespace {

inline void add_byte_products(PanelWords& sums, const PanelWords& codes, const int8_t* inputs) {
  sums = reinterpret_cast<PanelWords>(_mm512_dpbusd_epi32(
      reinterpret_cast<__m512i>(sums), reinterpret_cast<__m512i>(codes),
      _mm512_set1_epi32(read_as<int32_t>(reinterpret_cast<const std::byte*>(inputs)))));
}

template <class F>
[[gnu::flatten]] void multiply_vnni(const IntegerPanel& panel, int64_t depth, int64_t first,
                                    const InputChunk* input, int64_t tokens, float* sums) {
  multiply_panel_vnni<kFormOf<F>, add_byte_products>(panel, depth, first, input, tokens, sums);
}

template <class F>
constexpr std::pair<FormatId, IntegerProduct> kEntry = {
    F::kFormat.id,
    {quantise_chunk<F>, dot_rows<F>, pack_panel<F>, multiply_panel<F>, multiply_vnni<F>}};

constexpr std::array kProducts = {kEntry<Q8_0>, kEntry<Q4_0>, kEntry<Q5_0>, kEntry<Q4_K>,
                                  kEntry<Q6_K>};

}  // namespace
}  // namespace plumbline::cpu::avx2_chunks

HWY_POP_ATTRIBUTES
#endif

namespace plumbline::cpu {

const IntegerProduct* integer_product([[maybe_unused]] const WeightFormat& format) {
#ifdef __x86_64__
  for (const auto& [id, product] : avx2_chunks::kProducts) {
    if (id == format.id && __builtin_cpu_supports("avx2") && __builtin_cpu_supports("fma"))
      return &product;
  }
#endif
  return nullptr;
}

bool has_vnni() {
#ifdef __x86_64__
  return __builtin_cpu_supports("avx512vnni");
#else
  return false;
#endif
}

}  // namespace plumbline::cpu
