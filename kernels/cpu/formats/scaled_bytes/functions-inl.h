// Memory delivers a few long runs of rows, read in step, faster than one.
[[gnu::flatten]] inline void dot_fp8_rows(const Weight& weight, int64_t first, int64_t count,
                                          const float* x, float* out) {
  constexpr int kRuns = 4;
  constexpr int64_t kAhead = 512;
  constexpr int64_t kStep = 2 * kLanes;
  const ScaleTile tile = scale_tile(weight);
  const int64_t run = ceil_div(count, kRuns);
  for (int64_t row = 0; row < run; ++row) {
    int64_t places[kRuns];
    const std::byte* codes[kRuns];
    const std::byte* scales[kRuns];
    V totals[kRuns];
#pragma GCC unroll 4
    for (int i = 0; i < kRuns; ++i) {
      places[i] = std::min(i * run + row, count - 1);
      codes[i] = address(weight.codes, first + places[i]);
      scales[i] = address(weight.scales, (first + places[i]) / tile.rows);
      totals[i] = zeros();
    }
    for (int64_t start = 0, column = 0; start < weight.depth; start += tile.columns, ++column) {
      V sums[2 * kRuns];
#pragma GCC unroll 8
      for (V& sum : sums) sum = zeros();
      const int64_t end = std::min(start + tile.columns, weight.depth);
      for (int64_t k = start; k < end; k += kStep) {
        if (k % kCacheLine == 0) {
#pragma GCC unroll 4
          for (const std::byte* own : codes) prefetch(own, k + kAhead);
        }
        const V low = in_register(load(x + k));
        const V high = in_register(load(x + k + kLanes));
#pragma GCC unroll 4
        for (int i = 0; i < kRuns; ++i) {
          V a;
          V b;
          load_fp8(codes[i] + k, a, b);
          sums[2 * i] = mul_add(a, low, sums[2 * i]);
          sums[2 * i + 1] = mul_add(b, high, sums[2 * i + 1]);
        }
      }
#pragma GCC unroll 4
      for (int i = 0; i < kRuns; ++i) {
        totals[i] = mul_add(sums[2 * i] + sums[2 * i + 1],
                            splat(read_as<float>(scales[i] + column * sizeof(float))), totals[i]);
      }
    }
#pragma GCC unroll 4
    for (int i = 0; i < kRuns; ++i) out[places[i]] = kFp8Shortfall * sum_of(totals[i]);
  }
}

template <DType>
constexpr Fp8Functions kFunctions = {dot_fp8_rows};
