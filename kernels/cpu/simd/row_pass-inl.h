// The loops of a RowPass. Memory bounds them, so they read each row once, in place, and prefetch as
// they go.

template <DType kType>
[[gnu::flatten]] void load_chunks(const std::byte* row, int64_t width, float* chunks,
                                  int64_t stride) {
  for (int64_t first = 0; first < width; first += kChunk, chunks += stride) {
    const int64_t start = chunk_start(first, width, kChunk);
    store_floats(load_chunk<kType>(row, start), chunks);
    if (start == first) continue;
    for (int64_t slot = 0; slot < kChunk; ++slot) {
      if (start + channel_in_chunk(kType, kLanes, slot) < first) chunks[slot] = 0;
    }
  }
}

template <DType kType>
[[gnu::flatten]] void store_chunks(const float* chunks, int64_t width, std::byte* row) {
  for (int64_t first = 0; first < width; first += kChunk) {
    store_chunk<kType>(load_floats(chunks + first), row, chunk_start(first, width, kChunk));
  }
}

// Lane i of the result is what `join` makes of the lanes of vectors[i].
template <int kCount = kLanes>
inline V fold_lanes(const V* vectors, const auto& join) {
  if constexpr (kCount == 1) {
    return *vectors;
  } else {
    const V a = fold_lanes<kCount / 2>(vectors, join);
    const V b = fold_lanes<kCount / 2>(vectors + kCount / 2, join);
    return join(unzip<false, kCount == kLanes>(a, b), unzip<true, kCount == kLanes>(a, b));
  }
}

inline V sums_of(const V* vectors) {
  return fold_lanes(vectors, [](V a, V b) { return a + b; });
}

[[gnu::noinline, gnu::flatten]] inline void store_sums(const V* lanes, int64_t queries,
                                                       float* out) {
  for (int64_t q = 0; q < queries; ++q) store(sums_of(lanes + q * kLanes), out + q * kPassSlots);
}

// The rows of kCount slots, and for each what to prefetch while it is read.
template <int kCount>
class SlotRows {
 public:
  SlotRows(const RowPass& pass, int64_t slot) : rows(own_), later(own_ + kCount) {
    if (pass.table != nullptr) {
      rows = pass.table + slot;
      later = rows + pass.lead;
      return;
    }
#pragma GCC unroll 16
    for (int i = 0; i < kCount; ++i) {
      own_[i] = pass.row(slot + i);
      own_[kCount + i] =
          reinterpret_cast<const std::byte*>(reinterpret_cast<uintptr_t>(own_[i]) + pass.ahead);
    }
  }

  const std::byte* const* rows;
  const std::byte* const* later;

 private:
  const std::byte* own_[2 * kCount];
};

template <DType kType, int kQueries, int kRows>
inline void dot_chunk(const std::byte* const* rows, int64_t start, const float* queries, V* sums) {
  Chunk row[kRows] = {};
#pragma GCC unroll 4
  for (int i = 0; i < kRows; ++i) row[i] = load_chunk<kType>(rows[i], start);
#pragma GCC unroll 8
  for (int step = 0; step < 2 * kQueries; ++step) {
    const int half = step / kQueries;
    const int q = step % kQueries;
    V query = load(queries + q * kChunk + half * kLanes);
    if (half == 0 || kRows > 2) query = in_register(query);
#pragma GCC unroll 4
    for (int i = 0; i < kRows; ++i) {
      sums[q * kRows + i] = mul_add(query, half == 0 ? row[i].a : row[i].b, sums[q * kRows + i]);
    }
  }
}

// Leaves in lanes[query * kLanes + i] the terms of that query's product with rows[i].
template <DType kType, int kQueries>
[[gnu::noinline, gnu::flatten]] void dot_tiles(const std::byte* const* all_rows, int64_t width,
                                               const std::byte* const* later, const float* chunks,
                                               V* lanes) {
  constexpr int kRows = kQueries > 2 ? kRegisters / 8 : 4;
  constexpr int64_t kLine = kLineChunks<kType> * kChunk;
  for (int tile = 0; tile < kLanes; tile += kRows) {
    const std::byte* rows[kRows];
    V sums[kQueries * kRows];
#pragma GCC unroll 4
    for (int i = 0; i < kRows; ++i) rows[i] = all_rows[tile + i];
#pragma GCC unroll 16
    for (V& sum : sums) sum = zeros();

    const float* queries = chunks;
    int64_t next = 0;
    for (; next <= width - kLine; next += kLine) {
#pragma GCC unroll 4
      for (int i = 0; i < kRows; ++i) prefetch_chunk<kType>(later[tile + i], next);
#pragma GCC unroll 4
      for (int c = 0; c < kLineChunks<kType>; ++c, queries += kQueries * kChunk) {
        dot_chunk<kType, kQueries, kRows>(rows, next + c * kChunk, queries, sums);
      }
    }
    for (; next < width; next += kChunk, queries += kQueries * kChunk) {
      dot_chunk<kType, kQueries, kRows>(rows, std::min(next, width - kChunk), queries, sums);
    }
#pragma GCC unroll 16
    for (int i = 0; i < kQueries * kRows; ++i)
      lanes[i / kRows * kLanes + tile + i % kRows] = sums[i];
  }
}

template <DType kType>
void dot_rows(const RowPass& pass) {
  constexpr std::array kTiles = {dot_tiles<kType, 1>, dot_tiles<kType, 2>, dot_tiles<kType, 3>,
                                 dot_tiles<kType, 4>};
  const int64_t padded_width = round_up(pass.width, kChunk);
  V lanes[kBundle * kLanes];
  for (int64_t slot = 0; slot < pass.slots; slot += kLanes) {
    const SlotRows<kLanes> found(pass, slot);
    for (int64_t first = 0; first < pass.queries; first += kBundle) {
      const int64_t count = std::min(kBundle, pass.queries - first);
      kTiles[count - 1](found.rows, pass.width, found.later, pass.chunks + first * padded_width,
                        lanes);
      store_sums(lanes, count, pass.scalars + first * kPassSlots + slot);
    }
  }
}

template <DType kType, int kQueries>
inline void weigh_chunk(const std::byte* const* rows, int64_t start, const float* weights,
                        float* out) {
  Chunk sums[kQueries] = {};
#pragma GCC unroll 4
  for (int q = 0; q < kQueries; ++q) sums[q] = load_floats(out + q * kChunk);
#pragma GCC unroll 8
  for (int i = 0; i < kStreams; ++i) {
    const Chunk value = load_chunk<kType>(rows[i], start);
#pragma GCC unroll 4
    for (int q = 0; q < kQueries; ++q) {
      const V weight = splat(weights[q * kPassSlots + i]);
      sums[q] = mul_add(value, {weight, weight}, sums[q]);
    }
  }
#pragma GCC unroll 4
  for (int q = 0; q < kQueries; ++q) store_floats(sums[q], out + q * kChunk);
}

// Adds one row of each stream to the sums, from end to end, so that each is read in order.
template <DType kType, int kQueries>
[[gnu::noinline, gnu::flatten]] void weigh_tiles(const std::byte* const* all_rows, int64_t width,
                                                 const std::byte* const* later,
                                                 const float* weights, float* out) {
  const std::byte* rows[kStreams];
#pragma GCC unroll 8
  for (int i = 0; i < kStreams; ++i) rows[i] = all_rows[i];
  for (int64_t next = 0; next < width; next += kChunk, out += kQueries * kChunk) {
    if ((next & (kLineChunks<kType> * kChunk - 1)) == 0) {
#pragma GCC unroll 8
      for (int i = 0; i < kStreams; ++i) prefetch_chunk<kType>(later[i], next);
    }
    weigh_chunk<kType, kQueries>(rows, std::min(next, width - kChunk), weights, out);
  }
}

template <DType kType>
void weigh_rows(const RowPass& pass) {
  constexpr std::array kTiles = {weigh_tiles<kType, 1>, weigh_tiles<kType, 2>,
                                 weigh_tiles<kType, 3>, weigh_tiles<kType, 4>};
  const int64_t padded_width = round_up(pass.width, kChunk);
  for (int64_t slot = 0; slot < pass.slots; slot += kStreams) {
    const SlotRows<kStreams> found(pass, slot);
    for (int64_t first = 0; first < pass.queries; first += kBundle) {
      kTiles[std::min(kBundle, pass.queries - first) - 1](found.rows, pass.width, found.later,
                                                          pass.scalars + first * kPassSlots + slot,
                                                          pass.chunks + first * padded_width);
    }
  }
}
