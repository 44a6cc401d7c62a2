// MXFP4 weights, decoded in registers. A vector of bytes is a group of L / 4 blocks. Two table
// look-ups give each code's bf16 value, and all shuffles stay inside a block, so the values come
// out in the order of `mxfp4_channel`.

constexpr int64_t kGroupBlocks = kLanes / 4;
constexpr int64_t kGroupValues = kGroupBlocks * kMxfp4BlockValues;

class Mxfp4Decoder {
 public:
  Mxfp4Decoder()
      : low_(byte_table(kLowBytes)),
        high_(byte_table(kHighBytes)),
        picks_(bits(load(kPicks.data()))) {}

  // A group gives four vectors of bf16 pairs, not yet scaled: two of its even values, then two of
  // its odd ones.
  struct Half {
    U cells[2];
  };
  Half decode(const std::byte* blocks, int odd) const {
    const U bytes = bits(load(blocks));
    const U codes = (odd == 0 ? bytes : shift_right<4>(bytes)) & splat_bits(0x0F0F0F0F);
    const U low = look_up_bytes(low_, codes);
    const U high = look_up_bytes(high_, codes);
    return {{zip_bytes<false>(low, high), zip_bytes<true>(low, high)}};
  }

  // Each block's scale, in its four lanes. It is an fp32 exponent as it stands.
  V scales(const std::byte* from) const {
    using Packed = std::conditional_t<kGroupBlocks == 4, uint32_t,
                                      std::conditional_t<kGroupBlocks == 2, uint16_t, uint8_t>>;
    Packed packed;
    std::memcpy(&packed, from, sizeof packed);
    return from_bits(shift_right<1>(look_up_bytes(splat_bits(packed), picks_)));
  }

 private:
  alignas(16) static constexpr uint8_t kLowBytes[16] = {0, 0, 0x80, 0xC0, 0, 0x40, 0x80, 0xC0,
                                                        0, 0, 0x80, 0xC0, 0, 0x40, 0x80, 0xC0};
  alignas(16) static constexpr uint8_t kHighBytes[16] = {
      0, 0x3F, 0x3F, 0x3F, 0x40, 0x40, 0x40, 0x40, 0x80, 0xBF, 0xBF, 0xBF, 0xC0, 0xC0, 0xC0, 0xC0};
  // Each lane takes its block's scale as its top byte, above zeros.
  static constexpr auto kPicks = [] {
    std::array<uint32_t, kLanes> picks{};
    for (uint32_t lane = 0; lane < kLanes; ++lane) picks[lane] = lane / 4 << 24 | 0x808080;
    return picks;
  }();

  U low_, high_, picks_;
};

inline Chunk split_pairs(U cells) {
  return {from_bits(shift_left<16>(cells)), from_bits(cells & splat_bits(0xFFFF0000))};
}

struct Mxfp4Group {
  const std::byte* blocks;
  const std::byte* scales;
};

// Calls use(number, groups) for each group of kRows rows from `first` on. Rows past the last repeat
// it, and the last group is padded with scales of zero.
template <int kRows>
inline void for_each_group(const Mxfp4Rows& rows, int64_t first, const auto& use) {
  Mxfp4Group groups[kRows];
#pragma GCC unroll 2
  for (int r = 0; r < kRows; ++r) {
    const int64_t row = std::min(first + r, rows.blocks.count - 1);
    groups[r] = {rows.blocks[row], rows.scales[row]};
  }
  const int64_t whole = rows.width / kGroupValues;
  for (int64_t number = 0; number < whole; ++number) {
    use(number, groups);
#pragma GCC unroll 2
    for (Mxfp4Group& group : groups)
      group = {group.blocks + sizeof(V), group.scales + kGroupBlocks};
  }
  const int64_t rest = rows.width % kGroupValues / kMxfp4BlockValues;
  if (rest == 0) return;
  // Codes may be read on into a later row, since scales of zero cancel them.
  const bool more_follows =
      first + kRows < rows.blocks.count && whole > 0 && rows.blocks.stride >= int64_t{sizeof(V)};
  Remainder blocks[kRows];
  uint32_t scales[kRows] = {};
#pragma GCC unroll 2
  for (int r = 0; r < kRows; ++r) {
    for (int64_t i = 0; i < rest; ++i)
      scales[r] |= static_cast<uint32_t>(groups[r].scales[i]) << 8 * i;
    groups[r] = {more_follows ? groups[r].blocks
                              : blocks[r].zero_padded(groups[r].blocks, rest * kMxfp4BlockBytes),
                 reinterpret_cast<const std::byte*>(scales + r)};
  }
  use(whole, groups);
}

template <bool kPairs>
[[gnu::flatten]] void pack_mxfp4(const Mxfp4Rows& source, float* out, int64_t stride) {
  const Mxfp4Rows rows = source;
  const Mxfp4Decoder decoder;
  for (int64_t row = 0; row < rows.blocks.count; ++row, out += stride) {
    for_each_group<1>(rows, row, [&](int64_t number, const Mxfp4Group* group) {
      const V scale = decoder.scales(group->scales);
      const Mxfp4Decoder::Half halves[] = {decoder.decode(group->blocks, 0),
                                           decoder.decode(group->blocks, 1)};
#pragma GCC unroll 4
      for (int i = 0; i < 4; ++i) {
        const Chunk values = split_pairs(halves[i / 2].cells[i % 2]) * scale;
        if constexpr (kPairs) {
          store(paired(values.a, values.b), out + (4 * number + i) * kLanes);
        } else {
          store_floats(values, out + (4 * number + i) * kChunk);
        }
      }
    });
  }
}

// Adds one group of each of two rows to sums[2 * query + row]. The rows share the queries' loads,
// and hide each other's latency.
template <int kQueries, bool kPairs>
inline void dot_groups(const Mxfp4Decoder& decoder, const Mxfp4Group* groups, const float* queries,
                       int64_t query_stride, V* sums) {
  V parts[2 * kQueries];
#pragma GCC unroll 2
  for (int odd = 0; odd < 2; ++odd) {
    const Mxfp4Decoder::Half halves[] = {decoder.decode(groups[0].blocks, odd),
                                         decoder.decode(groups[1].blocks, odd)};
#pragma GCC unroll 4
    for (int i = 0; i < (kPairs ? 2 : 4); ++i) {
      const Chunk both[] = {split_pairs(halves[0].cells[i / 2]),
                            split_pairs(halves[1].cells[i / 2])};
#pragma GCC unroll 4
      for (int q = 0; q < kQueries; ++q) {
        const V x =
            in_register(load(queries + q * query_stride + ((kPairs ? 2 : 4) * odd + i) * kLanes));
#pragma GCC unroll 2
        for (int r = 0; r < 2; ++r) {
          V& part = parts[2 * q + r];
          if constexpr (kPairs) {
            part = dot_pairs(odd + i == 0 ? zeros() : part, from_bits(halves[r].cells[i]), x);
          } else {
            const V value = i % 2 == 0 ? both[r].a : both[r].b;
            part = odd + i == 0 ? value * x : mul_add(value, x, part);
          }
        }
      }
    }
  }
  const V scales[] = {decoder.scales(groups[0].scales), decoder.scales(groups[1].scales)};
#pragma GCC unroll 8
  for (int i = 0; i < 2 * kQueries; ++i) sums[i] = mul_add(parts[i], scales[i % 2], sums[i]);
}

template <int kQueries, bool kPairs>
[[gnu::noinline, gnu::flatten]] void dot_mxfp4_rows(const Mxfp4Rows rows, const float* queries,
                                                    int64_t query_stride, float* out) {
  const Mxfp4Decoder decoder;
  for (int64_t row = 0; row < rows.blocks.count; row += 2) {
    V sums[2 * kQueries];
#pragma GCC unroll 8
    for (V& sum : sums) sum = zeros();
    for_each_group<2>(rows, row, [&](int64_t number, const Mxfp4Group* groups) {
      // Two later rows as one stream, and the scales of those after them.
      constexpr int64_t kRowsAhead = kPairs ? 6 : 2;
      prefetch(groups[0].blocks, kRowsAhead * rows.blocks.stride + 2 * number * sizeof(V));
      prefetch(groups[0].blocks, kRowsAhead * rows.blocks.stride + (2 * number + 1) * sizeof(V));
      prefetch(groups[0].scales, 2 * kRowsAhead * rows.scales.stride + 2 * number * kGroupBlocks);
      dot_groups<kQueries, kPairs>(
          decoder, groups, queries + number * kGroupValues / (kPairs ? 2 : 1), query_stride, sums);
    });
#pragma GCC unroll 8
    for (int i = 0; i < 2 * kQueries; ++i) out[i / 2 * kPassSlots + row + i % 2] = sum_of(sums[i]);
  }
}

template <bool kPairs>
void dot_mxfp4(const Mxfp4Rows& rows, const float* queries, int64_t count, float* out) {
  constexpr std::array kBundles = {dot_mxfp4_rows<1, kPairs>, dot_mxfp4_rows<2, kPairs>,
                                   dot_mxfp4_rows<3, kPairs>, dot_mxfp4_rows<4, kPairs>};
  const int64_t stride = round_up(rows.width, kGroupValues);
  for (int64_t first = 0; first < count; first += kBundle) {
    kBundles[std::min(kBundle, count - first) - 1](rows, queries + first * stride, stride,
                                                   out + first * kPassSlots);
  }
}

template <DType>
constexpr Mxfp4Functions kFunctions = {{pack_mxfp4<false>, pack_mxfp4<kHasPairs>},
                                       {dot_mxfp4<false>, dot_mxfp4<kHasPairs>}};
