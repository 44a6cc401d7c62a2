// Copies between tensors and the layouts that panel products work on. With kPairs the elements are
// bf16 and stay so, two to a cell.

template <DType kType, bool kPairs>
struct CellReader {
  static constexpr int64_t kCellBytes = kPairs ? 4 : size_of(kType);

  int64_t row_bytes;

  explicit CellReader(int64_t width) : row_bytes(width * size_of(kType)) {}
  int64_t cells() const { return ceil_div(row_bytes, kCellBytes); }
  // The cells before this one can be read in whole vectors.
  int64_t whole() const { return row_bytes / kCellBytes / kLanes * kLanes; }
  static V unchecked(const std::byte* row, int64_t cell) {
    return load_vector < kPairs ? DType::f32 : kType > (row + cell * kCellBytes);
  }
  V operator()(const std::byte* row, int64_t cell) const {
    const int64_t offset = cell * kCellBytes;
    return load_vector < kPairs ? DType::f32 : kType > (row + offset, row_bytes - offset);
  }
};

template <DType kType, bool kPairs>
[[gnu::flatten]] void pack_rows(const Rows& source, int64_t width, float* out, int64_t stride) {
  const CellReader<kType, kPairs> read(width);
  const Rows rows = source;
  const int64_t whole = read.whole();
  for (int64_t row = 0; row < rows.count; ++row, out += stride) {
#pragma GCC unroll 4
    for (int64_t cell = 0; cell < whole; cell += kLanes) {
      store(read.unchecked(rows[row], cell), out + cell);
    }
    if (whole < read.cells()) store(read(rows[row], whole), out + whole);
  }
}

inline V paired(V even, V odd) { return from_bits(upper_halves(bits(even), bits(odd))); }

// For pick_bytes: elements of `size` bytes from its two vectors in turn, from a half of each.
constexpr auto interleaving(size_t size, size_t half) {
  std::array<uint8_t, sizeof(V)> order{};
  for (size_t i = 0; i < sizeof(V); ++i)
    order[i] = i / size % 2 * sizeof(V) + half * sizeof(V) / 2 + i / size / 2 * size + i % size;
  return order;
}
template <size_t kSize>
constexpr std::array kInterleavings = {interleaving(kSize, 0), interleaving(kSize, 1)};

template <DType kType, bool kPairs>
[[gnu::flatten]] void pack_strips(const Rows& source, int64_t padded_rows, int64_t width,
                                  float* out, int64_t stride) {
  const CellReader<kType, false> read(width);
  const Rows rows = source;
  constexpr int kRowsPerCell = kPairs ? 2 : 1;
  for (int64_t row = 0; row < padded_rows; row += kRowsPerCell, out += kStripCells) {
    const int64_t whole = row + kRowsPerCell <= rows.count ? width / kStripCells : 0;
    int64_t strip = 0;
    for (; kPairs && strip + 2 <= whole; strip += 2) {
      const U even = bits(load(rows[row] + strip * sizeof(V) / 2));
      const U odd = bits(load(rows[row + 1] + strip * sizeof(V) / 2));
#pragma GCC unroll 2
      for (int half = 0; half < 2; ++half)
        store(pick_bytes(even, odd, bits(load(kInterleavings<2>[half].data()))),
              out + (strip + half) * stride);
    }
    for (; strip < whole; ++strip) {
#pragma GCC unroll 4
      for (int lane = 0; lane < kStripCells; lane += kLanes) {
        V cells = read.unchecked(rows[row], strip * kStripCells + lane);
        if constexpr (kPairs)
          cells = paired(cells, read.unchecked(rows[row + 1], strip * kStripCells + lane));
        store(cells, out + strip * stride + lane);
      }
    }
    for (int64_t channel = whole * kStripCells; channel < round_up(width, kStripCells);
         channel += kLanes) {
      V cells = row < rows.count && channel < width ? read(rows[row], channel) : zeros();
      if constexpr (kPairs) {
        cells = paired(cells, row + 1 < rows.count && channel < width ? read(rows[row + 1], channel)
                                                                      : zeros());
      }
      store(cells, out + channel / kStripCells * stride + channel % kStripCells);
    }
  }
}

// Separating even from odd elements, log2(L) times over, transposes an L x L square.
template <int kRound = 2>
inline void unzip_rounds(const V* square, V* out) {
  constexpr bool kLast = kRound == kLanes;
  V next[kLanes];
#pragma GCC unroll 8
  for (int i = 0; i < kLanes / 2; ++i) {
    next[i] = unzip<false, kLast>(square[2 * i], square[2 * i + 1]);
    next[i + kLanes / 2] = unzip<true, kLast>(square[2 * i], square[2 * i + 1]);
  }
  if constexpr (kLast) {
#pragma GCC unroll 16
    for (int i = 0; i < kLanes; ++i) out[i] = next[i];
  } else {
    unzip_rounds<2 * kRound>(next, out);
  }
}

[[gnu::noinline, gnu::flatten]] inline void transpose(const V* square, float* out, int64_t stride) {
  V rows[kLanes];
  unzip_rounds(square, rows);
#pragma GCC unroll 16
  for (int i = 0; i < kLanes; ++i) store(rows[i], out + i * stride);
}

template <DType kType, bool kPairs>
[[gnu::flatten]] void pack_panel(const std::byte* const* rows, int64_t count, int64_t width,
                                 float* panel) {
  const CellReader<kType, kPairs> read(width);
  const int64_t stride = round_up(count, kLanes);
  for (int64_t first = 0; first < count; first += kLanes) {
    for (int64_t cell = 0; cell < read.cells(); cell += kLanes) {
      V square[kLanes];
      if (first + kLanes <= count && cell < read.whole()) {
#pragma GCC unroll 16
        for (int i = 0; i < kLanes; ++i) square[i] = read.unchecked(rows[first + i], cell);
      } else {
        for (int i = 0; i < kLanes; ++i) {
          square[i] = first + i < count ? read(rows[first + i], cell) : zeros();
        }
      }
      transpose(square, panel + cell * stride + first, stride);
    }
  }
}

template <DType kType>
[[gnu::flatten]] void unpack_panel(const float* panel, const float* scale, int64_t width,
                                   std::byte* const* rows, int64_t count) {
  constexpr int64_t kSize = size_of(kType);
  const int64_t stride = round_up(count, kLanes);
  for (int64_t first = 0; first < count; first += kLanes) {
    const V factor = load(scale + first);
    int64_t channel = 0;
    // Rounded first, two channels are transposed as one.
    for (; kType == DType::bf16 && channel + kChunk <= width; channel += kChunk) {
      V square[kLanes], flipped[kLanes];
#pragma GCC unroll 16
      for (int i = 0; i < kLanes; ++i) {
        const float* even = panel + (channel + 2 * i) * stride + first;
        square[i] = join_bf16(load(even) * factor, load(even + stride) * factor);
      }
      transpose(square, reinterpret_cast<float*>(flipped), kLanes);
      for (int i = 0; i < kLanes && first + i < count; ++i)
        store(flipped[i], rows[first + i] + channel * kSize);
    }
    for (; channel < width; channel += kLanes) {
      V square[kLanes];
      for (int i = 0; i < kLanes; ++i) {
        square[i] =
            channel + i < width ? load(panel + (channel + i) * stride + first) * factor : zeros();
      }
      float flipped[kLanes * kLanes];
      transpose(square, flipped, kLanes);
      for (int i = 0; i < kLanes && first + i < count; ++i) {
        store_vector<kType>(load(flipped + i * kLanes), rows[first + i] + channel * kSize,
                            (width - channel) * kSize);
      }
    }
  }
}

template <DType kType>
[[gnu::flatten]] void narrow(const float* values, int64_t width, std::byte* row) {
  constexpr int64_t kSize = size_of(kType);
  for (int64_t first = 0; first < width; first += kLanes) {
    store_vector<kType>(load(values + first), row + first * kSize, (width - first) * kSize);
  }
}
