// The passes of pair_passes-inl.h over codes. bf16 holds every code exactly, and two look-ups give
// its two bytes. The scales go into the scores and the weights.

// For each magnitude below 128, a byte of its bf16. For int8, entry 0 serves the magnitude 128.
template <DType kCode>
constexpr auto code_bytes(int shift) {
  std::array<uint8_t, 128> table{};
  for (uint32_t code = 0; code < table.size(); ++code) {
    const float fp8 =
        code < 8 ? code * 0x1p-9F : __builtin_bit_cast(float, (code << 20) + (120U << 23));
    const float value = kCode == DType::f8 ? fp8 : code > 0 ? code : 128;
    table[code] = __builtin_bit_cast(uint32_t, value) >> shift & 0xFF;
  }
  return table;
}

template <DType kCode>
class CodeWidener {
 public:
  // Of every 16 codes, the first eight and the last eight.
  Chunk operator()(U codes) const {
    const U sizes = kCode == DType::i8 ? byte_magnitudes(codes) : codes;
    const U low = pick_bytes(tables_[0], tables_[1], sizes);
    U high = pick_bytes(tables_[2], tables_[3], sizes);
    if constexpr (kCode == DType::i8) high = bytes_unless_zero(codes, high);
    high = high | (codes & splat_bits(0x80808080));
    return {from_bits(zip_bytes<false>(low, high)), from_bits(zip_bytes<true>(low, high))};
  }

 private:
  static constexpr auto kLow = code_bytes<kCode>(16), kHigh = code_bytes<kCode>(24);

  const U tables_[4] = {bits(load(&kLow[0])), bits(load(&kLow[64])), bits(load(&kHigh[0])),
                        bits(load(&kHigh[64]))};
};

// Eight keys at a time are staged as [unit][key][2 vectors].
template <DType kCode>
[[gnu::flatten]] void score_codes(const PairBlock& given, const float* all_queries) {
  constexpr int64_t kUnitFloats = kPairKeyStep * kChunk;
  PairBlock block = given;
  const CodeWidener<kCode> widen;
  const int64_t block_chunks = block.width / block.blocks / kChunk;
  block.later.spread_over(block.keys / 4);
  for (int64_t first = 0; first < block.keys; first += kPairKeyStep) {
    block.later.step();
    for (int64_t unit = 0; unit < block.width / kPairCodeUnit; ++unit) {
#pragma GCC unroll 8
      for (int i = 0; i < kPairKeyStep; ++i) {
        store_floats(widen(bits(in_register(load(block.rows[first + i] + unit * kPairCodeUnit)))),
                     block.staged + unit * kUnitFloats + i * kChunk);
      }
    }
    block.later.step();
    const float* queries = all_queries;
    for (int64_t bundle = 0; bundle < block.bundles; ++bundle) {
      V totals[kPairKeyStep];
#pragma GCC unroll 8
      for (V& total : totals) total = zeros();
      for (int64_t b = 0, chunk = 0; b < block.blocks; ++b) {
        V sums[kPairKeyStep];
#pragma GCC unroll 8
        for (V& sum : sums) sum = zeros();
        for (int64_t left = block_chunks; left > 0; --left, ++chunk) {
          const float* staged =
              block.staged + (chunk >> 1) * kUnitFloats + (chunk & 1) * kLanes / 2;
#pragma GCC unroll 4
          for (int step = 0; step < 4; ++step, queries += kLanes) {
            const V own = load(queries);
#pragma GCC unroll 8
            for (int i = 0; i < kPairKeyStep; ++i)
              sums[i] = dot_pairs(
                  sums[i], load_quad(staged + i * kChunk + step % 2 * kLanes + step / 2 * 4), own);
          }
        }
        const float* scales = block.scales + first * block.blocks + b;
#pragma GCC unroll 8
        for (int i = 0; i < kPairKeyStep; ++i)
          totals[i] = mul_add(sums[i], splat(scales[i * block.blocks]), totals[i]);
      }
      store_scores(totals, block.scores + bundle * kBundleScores + first * kBundle);
    }
  }
}

// For pick_bytes: the first scale of each of four keys, once for each query.
inline U first_scales(int64_t blocks) {
  uint32_t picks[4];
  for (uint32_t key = 0; key < 4; ++key) picks[key] = key * blocks * 0x04040404U + 0x03020100U;
  return bits(load_quad(picks));
}

template <DType kCode>
[[gnu::flatten]] void weigh_codes(const PairBlock& given, const PairSums& all) {
  PairBlock block = given;
  const int64_t units = block.width / kPairCodeUnit;
  const int64_t block_chunks = block.width / block.blocks / kChunk;
  const U first_picks = first_scales(block.blocks);
  const CodeWidener<kCode> widen;
  block.later.spread_over(block.bundles * (units + 1) * block.keys / kPairKeyStep);
  for (int64_t bundle = 0; bundle < block.bundles; ++bundle) {
    alignas(kCacheLine) float weights[kMostPairScales * kBundleWeights], keep[kLanes];
    soften_bundle(block, all, bundle, keep, [&](int64_t key, V low, V high) {
      block.later.step();
      const Chunk early = load_floats(block.scales + key * block.blocks);
      const Chunk late = load_floats(block.scales + (key + 4) * block.blocks);
      U picks = first_picks;
      for (int64_t b = 0; b < block.blocks; ++b, picks = picks + splat_bits(0x04040404)) {
        store(round_to_pairs(low * from_bits(pick_bytes(bits(early.a), bits(early.b), picks)),
                             high * from_bits(pick_bytes(bits(late.a), bits(late.b), picks))),
              weights + b * kBundleWeights + 2 * key);
      }
    });
    for (int64_t unit = 0; unit < units; ++unit) {
      const float* const cells[] = {weights + 2 * unit / block_chunks * kBundleWeights,
                                    weights + (2 * unit + 1) / block_chunks * kBundleWeights};
      V sums[4 * kBundle];
#pragma GCC unroll 16
      for (V& sum : sums) sum = zeros();
      for (int64_t key = 0; key < block.keys; key += kPairKeyStep) {
        block.later.step();
#pragma GCC unroll 4
        for (int i = 0; i < 4; ++i) {
          const U low = bits(load(block.rows[key + i] + unit * kPairCodeUnit));
          const U high = bits(load(block.rows[key + i + 4] + unit * kPairCodeUnit));
#pragma GCC unroll 2
          for (int half = 0; half < 2; ++half) {
            weigh_zipped(widen(pick_bytes(low, high, bits(load(kInterleavings<1>[half].data())))),
                         cells[half] + 2 * key + i, sums + half * 2 * kBundle);
          }
        }
      }
#pragma GCC unroll 2
      for (int half = 0; half < 2; ++half) {
        add_faded(sums + half * 2 * kBundle, keep,
                  all.values + (2 * (bundle * units + unit) + half) * kBundle * kChunk);
      }
    }
  }
}

template <DType kCode>
[[gnu::flatten]] void dequantise_pairs(const QuantisedRows& given, const Rows& to) {
  const QuantisedRows from = given;
  const int64_t block_width = from.width / from.blocks;
  for (int64_t first = 0; first < from.width; first += kChunk) {
    const int64_t block = first / block_width;
    for (int64_t row = 0; row < from.codes.count; ++row) {
      const std::byte* codes = from.codes[row] + first;
      const float scale =
          float_at(from.scales[row], block) * (kCode == DType::f8 ? kFp8Shortfall : 1);
      const Chunk values =
          (kCode == DType::f8 ? load_chunk<DType::f8>(codes, 0)
                              : Chunk{load_int8(codes), load_int8(codes + kLanes)}) *
          splat(scale);
      store(round_in_order(values.a, values.b), to[row] + 2 * first);
    }
  }
}
