// Decode's two products over an int8 cache. Widening codes to fp32 would cost more instructions
// than bf16 does, and decode is bound by those. So the queries and the weights become 16-bit
// integers, of which one instruction multiplies twice as many.

constexpr int kUnitChunks = kCodeUnit / kChunk;
constexpr float kLargestShort = 32767;
constexpr float kSmallestRange = 0x1p-110F;  // keeps kLargestShort over a range finite
static_assert(kMaxCodeSlots % kChunk == 0 && kMaxCodeSlots * 128 * 32767 <= INT32_MAX);

// Leaves in lanes[query * kLanes + i] the terms of that query's product with rows[i]. The queries
// lie as [unit][query][kCodeUnit].
template <int kQueries>
[[gnu::noinline, gnu::flatten]] void dot_code_tiles(const RowPass& pass, const PassScales& scales,
                                                    int64_t slot, const int16_t* all_queries,
                                                    V* lanes) {
  constexpr int kRows = 2;
  const int64_t width = pass.width;
  const int64_t block_width = width / scales.blocks;
  for (int tile = 0; tile < kLanes; tile += kRows) {
    const std::byte* rows[kRows];
    const std::byte* later[kRows];
    const std::byte* row_scales[kRows];
#pragma GCC unroll 2
    for (int i = 0; i < kRows; ++i) {
      const int64_t index = pass.index(slot + tile + i);
      rows[i] = pass.table[index];
      later[i] = pass.table[index + pass.lead];
      row_scales[i] = scales.rows[index];
      __builtin_prefetch(scales.rows[index + kMaxLead]);
      __builtin_prefetch(scales.later[index], 0, 2);
    }
    V sums[kQueries * kRows];
#pragma GCC unroll 8
    for (V& sum : sums) sum = zeros();

    const int16_t* queries = all_queries;
    for (int64_t next = 0, block = 0, block_end = block_width; next < width; next += kCodeUnit) {
#pragma GCC unroll 2
      for (int i = 0; i < kRows; ++i) {
        prefetch(later[i], next);
        const V scale = splat(float_at(row_scales[i], block));
        U codes[kUnitChunks] = {};
#pragma GCC unroll 4
        for (int c = 0; c < kUnitChunks; ++c) codes[c] = load_codes(rows[i] + next + c * kChunk);
#pragma GCC unroll 4
        for (int q = 0; q < kQueries; ++q) {
          U sum = multiply_shorts(codes[0], bits(load(queries + q * kCodeUnit)));
#pragma GCC unroll 4
          for (int c = 1; c < kUnitChunks; ++c)
            sum = sum + multiply_shorts(codes[c], bits(load(queries + q * kCodeUnit + c * kChunk)));
          sums[q * kRows + i] = mul_add(from_integers(sum), scale, sums[q * kRows + i]);
        }
        asm("" : "+r"(queries));  // or g++ keeps them for the next row, and spills the sums
      }
      queries += kQueries * kCodeUnit;
      if (next + kCodeUnit == block_end) ++block, block_end += block_width;
    }
#pragma GCC unroll 8
    for (int i = 0; i < kQueries * kRows; ++i)
      lanes[i / kRows * kLanes + tile + i % kRows] = sums[i];
  }
}

[[gnu::flatten]] inline void dot_int8(const RowPass& pass, const PassScales& scales) {
  constexpr std::array kTiles = {dot_code_tiles<1>, dot_code_tiles<2>, dot_code_tiles<3>,
                                 dot_code_tiles<4>};
  float* steps = scales.scratch;
  auto* queries = reinterpret_cast<int16_t*>(steps + round_up(pass.queries, kMaxLanes));
  for (int64_t q = 0; q < pass.queries; ++q) {
    const float* values = pass.chunks + q * pass.width;
    const float range = std::max(largest_magnitude(values, pass.width), kSmallestRange);
    const float factor = kLargestShort / range;
    steps[q] = range / kLargestShort;
    const QueryChunks at = chunks_of(q, pass.queries, pass.width, kCodeUnit);
    for (int16_t* unit = queries + at.offset; values < pass.chunks + (q + 1) * pass.width;
         unit += at.stride, values += kCodeUnit) {
#pragma omp simd
      for (int i = 0; i < kCodeUnit; ++i)
        unit[i] = static_cast<int16_t>(bits_of(values[i] * factor + kIntegerBias));
    }
  }

  V lanes[kBundle * kLanes];
  for (int64_t slot = 0; slot < pass.slots; slot += kLanes) {
    for (int64_t first = 0; first < pass.queries; first += kBundle) {
      const int64_t count = std::min(kBundle, pass.queries - first);
      kTiles[count - 1](pass, scales, slot, queries + first * pass.width, lanes);
      for (int64_t q = 0; q < count; ++q) {
        store(sums_of(lanes + q * kLanes) * splat(steps[first + q]),
              pass.scalars + (first + q) * kPassSlots + slot);
      }
    }
  }
}

constexpr int64_t kWeightCells = kMaxCodeSlots / 2;

// Turns weights times scales into cells that pair slot i of each chunk of slots with slot
// i + kLanes, and returns the step of their integers.
inline float pair_weights(const float* weights, const float* scales, int64_t slots, float* cells) {
  Chunk largest = {splat(kSmallestRange), splat(kSmallestRange)};
  for (int64_t slot = 0; slot < slots; slot += kChunk) {
    const Chunk product = load_floats(weights + slot) * load_floats(scales + slot);
    largest = {larger(largest.a, magnitude(product.a)), larger(largest.b, magnitude(product.b))};
  }
  const float range = max_of(larger(largest.a, largest.b));
  const V factor = splat(kLargestShort / range);
  for (int64_t slot = 0; slot < slots; slot += kChunk) {
    const Chunk rounded = mul_add(load_floats(weights + slot) * load_floats(scales + slot),
                                  {factor, factor}, {splat(kIntegerBias), splat(kIntegerBias)});
    store((bits(rounded.a) & splat_bits(0xFFFF)) | shift_left<16>(bits(rounded.b)),
          cells + slot / 2);
  }
  return range / kLargestShort;
}

// Adds a chunk of slots to integer sums, which lie as [chunk][query][kChunk] in zip_shorts' order.
// The cells lie as [block][query][kWeightCells].
template <int kQueries>
[[gnu::noinline, gnu::flatten]] void weigh_code_tiles(const std::byte* const* rows,
                                                      const std::byte* const* later, int64_t width,
                                                      int64_t block_width, const float* cells,
                                                      float* out) {
  for (int64_t next = 0, block_end = block_width; next < width;
       next += kChunk, out += kQueries * kChunk) {
    // The later rows' lines, a few in each round.
    constexpr int kRounds = kCacheLine / kChunk;
    const std::byte* const* fetched = later + next / kChunk % kRounds * (kChunk / kRounds);
#pragma GCC unroll 16
    for (int i = 0; i < kChunk / kRounds; ++i) prefetch(fetched[i], next);

    U sums[2 * kQueries] = {};
#pragma GCC unroll 8
    for (int i = 0; i < 2 * kQueries; ++i) sums[i] = bits(load(out + i * kLanes));
#pragma GCC unroll 8
    for (int pair = 0; pair < kLanes; ++pair) {
      const U even = load_codes(rows[pair] + next);
      const U odd = load_codes(rows[pair + kLanes] + next);
      const U zipped[] = {zip_shorts<false>(even, odd), zip_shorts<true>(even, odd)};
#pragma GCC unroll 8
      for (int i = 0; i < 2 * kQueries; ++i) {
        const U weights = bits(splat(cells[i / 2 * kWeightCells + pair]));
        sums[i] = bits(in_register(from_bits(sums[i] + multiply_shorts(zipped[i % 2], weights))));
      }
    }
#pragma GCC unroll 8
    for (int i = 0; i < 2 * kQueries; ++i) store(sums[i], out + i * kLanes);
    if (next + kChunk == block_end) cells += kQueries * kWeightCells, block_end += block_width;
  }
}

[[gnu::flatten]] inline void weigh_int8(const RowPass& pass, const PassScales& scales) {
  constexpr std::array kTiles = {weigh_code_tiles<1>, weigh_code_tiles<2>, weigh_code_tiles<3>,
                                 weigh_code_tiles<4>};
  const int64_t slots = round_up(pass.slots, kChunk);
  const int64_t blocks = scales.blocks;
  const int64_t block_width = pass.width / blocks;
  float* by_slot = scales.scratch;
  float* cells = by_slot + blocks * kMaxCodeSlots;
  float* sums = cells + pass.queries * blocks * kWeightCells;
  float* steps = sums + pass.queries * pass.width;

  for (int64_t slot = 0; slot < slots; slot += kStreams) {
    const std::byte* rows[kStreams];
#pragma GCC unroll 8
    for (int i = 0; i < kStreams; ++i) rows[i] = scales.rows[pass.index(slot + i)];
    for (int64_t block = 0; block < blocks; ++block) {
#pragma GCC unroll 8
      for (int i = 0; i < kStreams; ++i)
        by_slot[block * kMaxCodeSlots + slot + i] = float_at(rows[i], block);
    }
  }
  for (int64_t block = 0; block < blocks; ++block) {
    const float* block_scales = by_slot + block * kMaxCodeSlots;
    // Integers have no NaN, so a scale that is not finite must reach the result another way.
    const float poison = 0 * largest_magnitude(block_scales, slots);
    for (int64_t q = 0; q < pass.queries; ++q) {
      const QueryChunks at = chunks_of(q, pass.queries, blocks * kWeightCells, kWeightCells);
      steps[q * blocks + block] =
          poison + pair_weights(pass.scalars + q * kPassSlots, block_scales, slots,
                                cells + at.offset + block * at.stride);
    }
  }

  std::fill_n(sums, pass.queries * pass.width, 0.0F);
  for (int64_t slot = 0; slot < slots; slot += kChunk) {
    const std::byte* rows[kChunk];
    const std::byte* later[kChunk];
#pragma GCC unroll 16
    for (int i = 0; i < kChunk; ++i) {
      const int64_t index = pass.index(slot + i);
      rows[i] = pass.table[index];
      later[i] = pass.table[index + std::max<int64_t>(pass.lead, kChunk / kStreams)];
    }
    for (int64_t first = 0; first < pass.queries; first += kBundle) {
      kTiles[std::min(kBundle, pass.queries - first) - 1](
          rows, later, pass.width, block_width, cells + first * blocks * kWeightCells + slot / 2,
          sums + first * pass.width);
    }
  }

  for (int64_t q = 0; q < pass.queries; ++q) {
    const QueryChunks at = chunks_of(q, pass.queries, pass.width, kChunk);
    for (int64_t channel = 0, place = at.offset; channel < pass.width;
         channel += kChunk, place += at.stride) {
      const Chunk integers = load_floats(sums + place);
      float zipped[kChunk];
      store_floats(Chunk{from_integers(bits(integers.a)), from_integers(bits(integers.b))} *
                       splat(steps[q * blocks + channel / block_width]),
                   zipped);
      for (int i = 0; i < kChunk; i += 4)
        std::memcpy(pass.chunks + place + i, zipped + i / 8 * 4 + i % 8 / 4 * kLanes,
                    4 * sizeof(float));
    }
  }
}

constexpr CacheFunctions kCacheFunctions = {
    .by_dtype = {{{quantise<DType::i8>, dequantise<DType::i8>},
                  {quantise<DType::f8>, dequantise<DType::f8>}}},
    .dot_fp8 = dot_rows<DType::f8>,
    .weigh_fp8 = weigh_rows<DType::f8>,
    .dot_int8 = dot_int8,
    .weigh_int8 = weigh_int8,
    .hadamard = hadamard,
};
