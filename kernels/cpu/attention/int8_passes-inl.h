// Decode's two products over an int8 cache. Widening codes to fp32 would cost more instructions
// than bf16 does, and decode is bound by those. So the queries and the weights become 16-bit
// integers, of which one instruction multiplies twice as many.

constexpr int kUnitChunks = kCodeUnit / kChunk;
constexpr float kLargestShort = 32767;
constexpr float kSmallestRange = 0x1p-110F;  // keeps kLargestShort over a range finite
static_assert(kMaxCodeSlots % kChunk == 0 && kMaxCodeSlots * 128 * 32767 <= INT32_MAX);

// Scales the values so that the largest is kLargestShort, and returns what 1 then stands for. That
// is not finite if one of them is not, which integers could not say.
inline float to_fixed_range(float* values, int64_t count) {
  const float range = std::max(largest_magnitude(values, count), kSmallestRange);
  const V factor = splat(kLargestShort / range);
  for (int64_t i = 0; i < count; i += kLanes) store(load(values + i) * factor, values + i);
  return range / kLargestShort;
}

// Leaves in lanes[query * kLanes + i] the terms of that query's product with rows[i]. The queries
// lie as [unit][query][kCodeUnit].
template <int kQueries>
[[gnu::noinline, gnu::flatten]] void dot_code_tiles(const RowPass& pass, const PassScales& scales,
                                                    int64_t slot, int64_t block_width,
                                                    const int16_t* all_queries, V* lanes) {
  constexpr int kRows = 2;
  const int64_t width = pass.width;
  const std::byte* const* all_rows = pass.table + slot;
  const std::byte* const* all_later = all_rows + pass.lead;
  const std::byte* const* all_scales = scales.rows + slot;
  // A line holds several rows' scales, so half of the streams will do at each step.
  const int64_t turn = slot / kLanes % 2 * (kLanes / 2);
#pragma GCC unroll 8
  for (int i = 0; i < kLanes / 2; ++i) {
    __builtin_prefetch(all_scales[kMaxLead + turn + i]);
    __builtin_prefetch(scales.later[slot + turn + i], 0, 2);
  }
  for (int tile = 0; tile < kLanes; tile += kRows) {
    const std::byte* rows[] = {all_rows[tile], all_rows[tile + 1]};
    const std::byte* later[] = {all_later[tile], all_later[tile + 1]};
    const std::byte* row_scales[] = {all_scales[tile], all_scales[tile + 1]};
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
    float* values = pass.chunks + q * pass.width;
    steps[q] = to_fixed_range(values, pass.width);
    const QueryChunks at = chunks_of(q, pass.queries, pass.width, kCodeUnit);
    for (int16_t* unit = queries + at.offset; values < pass.chunks + (q + 1) * pass.width;
         unit += at.stride, values += kCodeUnit) {
#pragma omp simd
      for (int i = 0; i < kCodeUnit; ++i)
        unit[i] = static_cast<int16_t>(bits_of(values[i] + kIntegerBias));
    }
  }

  const int64_t block_width = pass.width / scales.blocks;
  V lanes[kBundle * kLanes];
  for (int64_t slot = 0; slot < pass.slots; slot += kLanes) {
    for (int64_t first = 0; first < pass.queries; first += kBundle) {
      const int64_t count = std::min(kBundle, pass.queries - first);
      kTiles[count - 1](pass, scales, slot, block_width, queries + first * pass.width, lanes);
      for (int64_t q = 0; q < count; ++q) {
        store(sums_of(lanes + q * kLanes) * splat(steps[first + q]),
              pass.scalars + (first + q) * kPassSlots + slot);
      }
    }
  }
}

// Adds a chunk of slots to integer sums, which lie as [chunk][query][kChunk] in zip_shorts' order.
// A cell pairs the weight of slot i with that of slot i + kLanes. They lie as
// [block][query][kLanes].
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
        const U weights = bits(splat(cells[i / 2 * kLanes + pair]));
        sums[i] = add_in_order(sums[i], multiply_shorts(zipped[i % 2], weights));
      }
    }
#pragma GCC unroll 8
    for (int i = 0; i < 2 * kQueries; ++i) store(sums[i], out + i * kLanes);
    if (next + kChunk == block_end) cells += kQueries * kLanes, block_end += block_width;
  }
}

// The scales of four neighbouring blocks. Every target has vectors of this size.
using Quad [[gnu::vector_size(16)]] = int32_t;

inline Quad quad_at(const std::byte* row, int64_t block) {
  Quad quad;
  std::memcpy(&quad, row + block * sizeof(float), sizeof quad);
  return quad;
}

// Each block's largest magnitude. As in `largest_magnitude`, a NaN is never lost.
inline void find_ranges(const std::byte* const* rows, int64_t slots, int64_t blocks,
                        float* ranges) {
  int64_t block = 0;
  for (; block + 4 <= blocks; block += 4) {
    Quad largest = {};
#pragma GCC unroll 8
    for (int64_t slot = 0; slot < slots; ++slot) {
      const Quad size = quad_at(rows[slot], block) & 0x7FFFFFFF;
      largest = size > largest ? size : largest;
    }
    std::memcpy(ranges + block, &largest, sizeof largest);
  }
  for (; block < blocks; ++block) {
    uint32_t largest = 0;
#pragma GCC unroll 8
    for (int64_t slot = 0; slot < slots; ++slot)
      largest = std::max(largest, bits_of(float_at(rows[slot], block)) & 0x7FFFFFFFU);
    ranges[block] = float_of(largest);
  }
}

// A chunk of slots' scales, as [block][kChunk].
inline void gather_scales(const std::byte* const* rows, int64_t blocks, float* by_slot) {
  int64_t block = 0;
  for (; block + 4 <= blocks; block += 4) {
#pragma GCC unroll 4
    for (int slot = 0; slot < kChunk; slot += 4) {
      Quad square[4];
#pragma GCC unroll 4
      for (int i = 0; i < 4; ++i) square[i] = quad_at(rows[slot + i], block);
#pragma GCC unroll 2
      for (int round = 0; round < 2; ++round) {
        const Quad zipped[] = {__builtin_shufflevector(square[0], square[2], 0, 4, 1, 5),
                               __builtin_shufflevector(square[0], square[2], 2, 6, 3, 7),
                               __builtin_shufflevector(square[1], square[3], 0, 4, 1, 5),
                               __builtin_shufflevector(square[1], square[3], 2, 6, 3, 7)};
#pragma GCC unroll 4
        for (int i = 0; i < 4; ++i) square[i] = zipped[i];
      }
#pragma GCC unroll 4
      for (int i = 0; i < 4; ++i)
        std::memcpy(by_slot + (block + i) * kChunk + slot, &square[i], sizeof(Quad));
    }
  }
  for (; block < blocks; ++block) {
#pragma GCC unroll 8
    for (int slot = 0; slot < kChunk; ++slot)
      by_slot[block * kChunk + slot] = float_at(rows[slot], block);
  }
}

// The largest weight is 1, so a block's largest scale bounds its products with the weights.
[[gnu::flatten]] inline void weigh_int8(const RowPass& pass, const PassScales& scales) {
  constexpr std::array kTiles = {weigh_code_tiles<1>, weigh_code_tiles<2>, weigh_code_tiles<3>,
                                 weigh_code_tiles<4>};
  const int64_t slots = round_up(pass.slots, kChunk);
  const int64_t blocks = scales.blocks;
  const int64_t block_width = pass.width / blocks;
  float* sums = scales.scratch;
  float* cells = sums + pass.queries * pass.width;
  float* by_slot = cells + blocks * kBundle * kLanes;
  float* factors = by_slot + 2 * blocks * kChunk;
  find_ranges(scales.rows, slots, blocks, factors);
  for (int64_t block = 0; block < blocks; ++block)
    factors[block] = kLargestShort / std::max(factors[block], kSmallestRange);

  std::fill_n(sums, pass.queries * pass.width, 0.0F);
  gather_scales(scales.rows, blocks, by_slot);
  for (int64_t slot = 0; slot < slots; slot += kChunk) {
    // A chunk ahead, since a vector cannot be loaded while its parts are still being stored.
    const int64_t turn = slot / kChunk % 2;
    gather_scales(scales.rows + slot + kChunk, blocks, by_slot + (1 - turn) * blocks * kChunk);
    for (int64_t first = 0; first < pass.queries; first += kBundle) {
      const int64_t count = std::min(kBundle, pass.queries - first);
      const float* weights = pass.scalars + first * kPassSlots + slot;
      float* cell = cells;
      for (int64_t block = 0; block < blocks; ++block) {
        const Chunk scaled =
            load_floats(by_slot + (turn * blocks + block) * kChunk) * splat(factors[block]);
#pragma GCC unroll 4
        for (int q = 0; q < kBundle; ++q) {
          if (q == count) break;
          const Chunk rounded = mul_add(load_floats(weights + q * kPassSlots), scaled,
                                        {splat(kIntegerBias), splat(kIntegerBias)});
          store((bits(rounded.a) & splat_bits(0xFFFF)) | shift_left<16>(bits(rounded.b)),
                cell + q * kLanes);
        }
        cell += count * kLanes;
      }
      const std::byte* const* rows = pass.table + slot;
      kTiles[count - 1](rows, rows + std::max(pass.lead, kChunk), pass.width, block_width, cells,
                        sums + first * pass.width);
    }
  }

  for (int64_t channel = 0; channel < pass.width; channel += kChunk) {
    const V step = splat(1 / factors[channel / block_width]);
    for (int64_t q = 0; q < pass.queries; ++q) {
      const QueryChunks at = chunks_of(q, pass.queries, pass.width, kChunk);
      const int64_t place = at.offset + channel / kChunk * at.stride;
      const Chunk integers = load_floats(sums + place);
      float zipped[kChunk];
      store_floats(Chunk{from_integers(bits(integers.a)), from_integers(bits(integers.b))} * step,
                   zipped);
#pragma GCC unroll 8
      for (int i = 0; i < kChunk; i += 4)
        std::memcpy(pass.chunks + place + i, zipped + i / 8 * 4 + i % 8 / 4 * kLanes,
                    4 * sizeof(float));
    }
  }
}
