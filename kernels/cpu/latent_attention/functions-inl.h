constexpr int kRowsAtOnce = 4;

// Calls use(column, vectors) along kRowsAtOnce rows from `first` on; the last row fills the gaps.
template <DType kType>
inline void along_rows(const Rows& rows, int64_t first, int64_t width, const auto& use) {
  const std::byte* own[kRowsAtOnce];
  for (int i = 0; i < kRowsAtOnce; ++i) own[i] = rows[std::min(first + i, rows.count - 1)];
  for (int64_t column = 0; column < width; column += kLanes) {
    V vectors[kRowsAtOnce];
#pragma GCC unroll 4
    for (int i = 0; i < kRowsAtOnce; ++i) {
      prefetch(own[i], column * size_of(kType) + kStreamAhead);
      vectors[i] =
          load_vector<kType>(own[i] + column * size_of(kType), (width - column) * size_of(kType));
    }
    use(column, vectors);
  }
}

template <DType kType>
[[gnu::flatten]] void mix_rows(const float* factors, const Rows& rows, int64_t width, float* sums) {
  for (int64_t column = 0; column < width; column += kLanes) store(zeros(), sums + column);
  for (int64_t first = 0; first < rows.count; first += kRowsAtOnce) {
    V own[kRowsAtOnce];
    for (int i = 0; i < kRowsAtOnce; ++i)
      own[i] = splat(first + i < rows.count ? factors[first + i] : 0);
    along_rows<kType>(rows, first, width, [&](int64_t column, const V* vectors) {
      V sum = load(sums + column);
#pragma GCC unroll 4
      for (int i = 0; i < kRowsAtOnce; ++i) sum = mul_add(own[i], vectors[i], sum);
      store(sum, sums + column);
    });
  }
}

template <DType kType>
[[gnu::flatten]] void dot_each_row(const float* x, const Rows& rows, int64_t width, float* dots) {
  for (int64_t first = 0; first < rows.count; first += kRowsAtOnce) {
    V sums[kRowsAtOnce] = {zeros(), zeros(), zeros(), zeros()};
    along_rows<kType>(rows, first, width, [&](int64_t column, const V* vectors) {
#pragma GCC unroll 4
      for (int i = 0; i < kRowsAtOnce; ++i)
        sums[i] = mul_add(load(x + column), vectors[i], sums[i]);
    });
#pragma GCC unroll 4
    for (int i = 0; i < kRowsAtOnce; ++i) dots[first + i] = sum_of(sums[i]);
  }
}

template <DType kType>
constexpr ExpansionFunctions kFunctions = {mix_rows<kType>, dot_each_row<kType>};
