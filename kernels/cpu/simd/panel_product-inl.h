// The micro-kernel of every large product: a tile of the output stays in registers
// while cells of the left operand are broadcast against a panel.

// With 16 registers: 12 sums, 3 panel vectors and the broadcast.
constexpr int kTileRows = kRegisters / 4;

template <bool kPairs>
inline V multiply_cells(V a, V b, V sum) {
  if constexpr (kPairs) return dot_pairs(sum, a, b);
  return mul_add(a, b, sum);
}

template <int kVectors, bool kStrips, bool kPairs, int kRows = kTileRows>
inline void multiply_steps(const float* left, int64_t left_stride, const float* panel,
                           int64_t depth, V* sums) {
#pragma GCC unroll 2
  for (; depth > 0; --depth, left += kStrips ? kStripCells : 1, panel += kVectors * kLanes) {
    V right[kVectors];
#pragma GCC unroll 3
    for (int v = 0; v < kVectors; ++v) right[v] = load(panel + v * kLanes);
#pragma GCC unroll 16
    for (int row = 0; row < kRows; ++row) {
      const V cell = splat(left[kStrips ? row : row * left_stride]);
#pragma GCC unroll 3
      for (int v = 0; v < kVectors; ++v) {
        sums[row * kVectors + v] = multiply_cells<kPairs>(cell, right[v], sums[row * kVectors + v]);
      }
    }
  }
}

// Out of line, or g++ spills the sums to make room for the caller's values.
template <int kVectors, bool kStrips, bool kPairs, bool kFetches, int kRows = kTileRows>
[[gnu::noinline, gnu::flatten]] void multiply_tile(const PanelProduct& product, const float* left,
                                                   float* out) {
  constexpr int64_t kLineCells = kCacheLine / sizeof(float);
  const int64_t stride = product.left_stride;
  V sums[kRows * kVectors];
#pragma GCC unroll 24
  for (V& sum : sums) sum = zeros();

  int64_t done = 0;
  for (; kFetches && done + kLineCells <= product.depth; done += kLineCells) {
#pragma GCC unroll 16
    for (int row = 0; row < kRows; ++row)
      prefetch<2>(reinterpret_cast<const std::byte*>(left + row * stride + done),
                  product.left_lead);
    multiply_steps<kVectors, kStrips, kPairs, kRows>(
        left + done, stride, product.panel + done * kVectors * kLanes, kLineCells, sums);
  }
  multiply_steps<kVectors, kStrips, kPairs, kRows>(
      left + done, stride, product.panel + done * kVectors * kLanes, product.depth - done, sums);

  if (const float* keep = product.keep) {
#pragma GCC unroll 24
    for (int i = 0; i < kRows * kVectors; ++i) {
      sums[i] = mul_add(load(out + i * kLanes), load(keep + i % kVectors * kLanes), sums[i]);
    }
  }
#pragma GCC unroll 24
  for (int i = 0; i < kRows * kVectors; ++i) store(sums[i], out + i * kLanes);
}

template <bool kStrips, bool kPairs, bool kFetches = false>
void multiply_panel(const PanelProduct& product) {
  static_assert(kPanelVectors == 3 && kStripCells % (2 * kTileRows) == 0);
  if constexpr (kPairs && !kStrips && !kFetches) {
    if (product.left_lead != 0) return multiply_panel<kStrips, kPairs, true>(product);
  }
  // One vector's sums alone would wait for each other.
  const bool tall = !kFetches && product.vectors == 1 && product.rows % (2 * kTileRows) == 0;
  const auto tile = tall                   ? multiply_tile<1, kStrips, kPairs, false, 2 * kTileRows>
                    : product.vectors == 3 ? multiply_tile<3, kStrips, kPairs, kFetches>
                    : product.vectors == 2 ? multiply_tile<2, kStrips, kPairs, kFetches>
                                           : multiply_tile<1, kStrips, kPairs, kFetches>;
  for (int64_t row = 0; row < product.rows; row += tall ? 2 * kTileRows : kTileRows) {
    const int64_t offset = kStrips ? row / kStripCells * product.left_stride + row % kStripCells
                                   : row * product.left_stride;
    for (Lookahead& ahead : product.ahead) {
      ahead.step();
      if (tall) ahead.step();
    }
    tile(product, product.left + offset, product.out + row * product.vectors * kLanes);
  }
}
