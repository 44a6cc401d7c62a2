constexpr int kRowsAtOnce = 4;

// The rows are cut in kRowsAtOnce streams, each of which runs on through memory. The last row fills
// the gaps.
inline int64_t stream_length(const Rows& rows) { return ceil_div(rows.count, kRowsAtOnce); }

// Calls use(column, vectors) along one row of each stream.
template <DType kType>
inline void along_rows(const Rows& rows, int64_t step, int64_t width, const auto& use) {
  constexpr int64_t kSize = size_of(kType), kLine = kCacheLine / kSize;
  const std::byte* own[kRowsAtOnce];
  for (int i = 0; i < kRowsAtOnce; ++i)
    own[i] = rows[std::min(i * stream_length(rows) + step, rows.count - 1)];
  const auto take = [&](int64_t column, int64_t bytes) {
    V vectors[kRowsAtOnce];
#pragma GCC unroll 4
    for (int i = 0; i < kRowsAtOnce; ++i)
      vectors[i] = load_vector<kType>(own[i] + column * kSize, bytes);
    use(column, vectors);
  };
  int64_t column = 0;
  for (; column + kLine <= width; column += kLine) {
#pragma GCC unroll 4
    for (const std::byte* row : own) prefetch(row, column * kSize + kStreamAhead / kRowsAtOnce);
#pragma GCC unroll 8
    for (int64_t lane = 0; lane < kLine; lane += kLanes) take(column + lane, kCacheLine);
  }
  for (; column < width; column += kLanes) take(column, (width - column) * kSize);
}

template <DType kType>
[[gnu::flatten]] void mix_rows(const float* factors, const Rows& rows, int64_t width, float* sums) {
  for (int64_t column = 0; column < width; column += kLanes) store(zeros(), sums + column);
  for (int64_t step = 0; step < stream_length(rows); ++step) {
    V own[kRowsAtOnce];
    for (int64_t i = 0, row = step; i < kRowsAtOnce; ++i, row += stream_length(rows))
      own[i] = splat(row < rows.count ? factors[row] : 0);
    along_rows<kType>(rows, step, width, [&](int64_t column, const V* vectors) {
      V sum = load(sums + column);
#pragma GCC unroll 4
      for (int i = 0; i < kRowsAtOnce; ++i) sum = mul_add(own[i], vectors[i], sum);
      store(sum, sums + column);
    });
  }
}

template <DType kType>
[[gnu::flatten]] void dot_each_row(const float* x, const Rows& rows, int64_t width, float* dots) {
  for (int64_t step = 0; step < stream_length(rows); ++step) {
    V sums[kRowsAtOnce] = {zeros(), zeros(), zeros(), zeros()};
    along_rows<kType>(rows, step, width, [&](int64_t column, const V* vectors) {
#pragma GCC unroll 4
      for (int i = 0; i < kRowsAtOnce; ++i)
        sums[i] = mul_add(load(x + column), vectors[i], sums[i]);
    });
#pragma GCC unroll 4
    for (int i = 0; i < kRowsAtOnce; ++i) dots[i * stream_length(rows) + step] = sum_of(sums[i]);
  }
}

template <DType kType>
constexpr ExpansionFunctions kFunctions = {mix_rows<kType>, dot_each_row<kType>};
