// MXFP4 weights, decoded in registers. A vector of bytes is a group of L / 4 blocks. Two table
// look-ups give each code's bf16 value, and all shuffles stay inside a block, so the values come
// out in the order of `mxfp4_channel`.

constexpr int64_t kGroupBlocks = kLanes / 4;
constexpr int64_t kGroupValues = kGroupBlocks * kMxfp4BlockValues;

class Mxfp4Decoder {
 public:
  Mxfp4Decoder()
      : low_(byte_table(kLowBytes)), high_(byte_table(kHighBytes)), picks_(bits(load(kPicks))) {}

  // Calls use(i, cells) for the group's four vectors of bf16 pairs, which are not yet scaled.
  void decode(const std::byte* blocks, const auto& use) const {
    const U bytes = bits(in_register(load(blocks)));
#pragma GCC unroll 2
    for (int odd = 0; odd < 2; ++odd) {
      const U codes = (odd == 0 ? bytes : shift_right<4>(bytes)) & splat_bits(0x0F0F0F0F);
      const U low = look_up_bytes(low_, codes);
      const U high = look_up_bytes(high_, codes);
      use(2 * odd, zip_bytes<false>(low, high));
      use(2 * odd + 1, zip_bytes<true>(low, high));
    }
  }

  // Each block's scale, in its four lanes. It is an fp32 exponent as it stands.
  V scales(const std::byte* from) const {
    using Packed = std::conditional_t<kGroupBlocks == 4, uint32_t,
                                      std::conditional_t<kGroupBlocks == 2, uint16_t, uint8_t>>;
    Packed packed;
    std::memcpy(&packed, from, sizeof packed);
    return from_bits(shift_right<1>(look_up_bytes(splat_bits(packed), picks_)) &
                     splat_bits(0x7F800000));
  }

 private:
  alignas(16) static constexpr uint8_t kLowBytes[16] = {0, 0, 0x80, 0xC0, 0, 0x40, 0x80, 0xC0,
                                                        0, 0, 0x80, 0xC0, 0, 0x40, 0x80, 0xC0};
  alignas(16) static constexpr uint8_t kHighBytes[16] = {
      0, 0x3F, 0x3F, 0x3F, 0x40, 0x40, 0x40, 0x40, 0x80, 0xBF, 0xBF, 0xBF, 0xC0, 0xC0, 0xC0, 0xC0};
  static constexpr uint32_t kPicks[kMaxLanes] = {
      0,       0,       0,       0,       1 << 24, 1 << 24, 1 << 24, 1 << 24,
      2 << 24, 2 << 24, 2 << 24, 2 << 24, 3 << 24, 3 << 24, 3 << 24, 3 << 24};

  U low_, high_, picks_;
};

inline Chunk split_pairs(U cells) {
  return {from_bits(shift_left<16>(cells)), from_bits(cells & splat_bits(0xFFFF0000))};
}

// Calls use(group, blocks, scales) for each group of a row. The last is padded with zeros.
inline void for_each_group(const std::byte* blocks, const std::byte* scales, int64_t width,
                           const auto& use) {
  const int64_t whole = width / kGroupValues;
  for (int64_t group = 0; group < whole; ++group)
    use(group, blocks + group * sizeof(V), scales + group * kGroupBlocks);
  const int64_t rest = width % kGroupValues / kMxfp4BlockValues;
  if (rest == 0) return;
  Remainder last_blocks, last_scales;
  use(whole, last_blocks.zero_padded(blocks + whole * sizeof(V), rest * kMxfp4BlockBytes),
      last_scales.zero_padded(scales + whole * kGroupBlocks, rest));
}

template <bool kPairs>
[[gnu::flatten]] void pack_mxfp4(const Mxfp4Rows& source, float* out, int64_t stride) {
  const Mxfp4Rows rows = source;
  const Mxfp4Decoder decoder;
  for (int64_t row = 0; row < rows.blocks.count; ++row, out += stride) {
    for_each_group(rows.blocks[row], rows.scales[row], rows.width,
                   [&](int64_t group, const std::byte* blocks, const std::byte* scales) {
                     const V scale = decoder.scales(scales);
                     decoder.decode(blocks, [&](int i, U cells) {
                       const Chunk values = split_pairs(cells) * scale;
                       if constexpr (kPairs) {
                         store(paired(values.a, values.b), out + (4 * group + i) * kLanes);
                       } else {
                         store_floats(values, out + (4 * group + i) * kChunk);
                       }
                     });
                   });
  }
}

template <int kQueries>
[[gnu::noinline, gnu::flatten]] void dot_mxfp4_rows(const Mxfp4Rows rows, const float* queries,
                                                    int64_t query_stride, float* out) {
  constexpr int64_t kBytesAhead = 2048;
  const Mxfp4Decoder decoder;
  for (int64_t row = 0; row < rows.blocks.count; ++row) {
    V sums[kQueries];
#pragma GCC unroll 4
    for (V& sum : sums) sum = zeros();
    for_each_group(
        rows.blocks[row], rows.scales[row], rows.width,
        [&](int64_t group, const std::byte* blocks, const std::byte* scales) {
          prefetch(blocks, kBytesAhead);
          V parts[kQueries];
          decoder.decode(blocks, [&](int i, U cells) {
            const Chunk values = split_pairs(cells);
#pragma GCC unroll 4
            for (int q = 0; q < kQueries; ++q) {
              const Chunk x = load_floats(queries + q * query_stride + (4 * group + i) * kChunk);
              parts[q] = mul_add(values.b, x.b,
                                 i == 0 ? values.a * x.a : mul_add(values.a, x.a, parts[q]));
            }
          });
          const V scale = decoder.scales(scales);
#pragma GCC unroll 4
          for (int q = 0; q < kQueries; ++q) sums[q] = mul_add(parts[q], scale, sums[q]);
        });
#pragma GCC unroll 4
    for (int q = 0; q < kQueries; ++q) out[q * kPassSlots + row] = sum_of(sums[q]);
  }
}

inline void dot_mxfp4(const Mxfp4Rows& rows, const float* queries, int64_t count, float* out) {
  constexpr std::array kBundles = {dot_mxfp4_rows<1>, dot_mxfp4_rows<2>, dot_mxfp4_rows<3>,
                                   dot_mxfp4_rows<4>};
  const int64_t stride = round_up(rows.width, kGroupValues);
  for (int64_t first = 0; first < count; first += kBundle) {
    kBundles[std::min(kBundle, count - first) - 1](rows, queries + first * stride, stride,
                                                   out + first * kPassSlots);
  }
}
