// As in RMSNorm, one loop writes a row and sums over the next. It sums x and x^2, which give the
// variance only while the mean is small beside the spread. Any other row, which is in the cache by
// then, is summed again about that first mean.

struct Sums {
  Chunk values, squares;

  void add(Chunk d) {
    values = values + d;
    squares = mul_add(d, d, squares);
  }
};

struct Moments {
  double mean = 0, mean_square = 0;

  // `share` is 1 over the row's width.
  void add(const Sums& sums, double share) {
    mean += share * sum_of(sums.values.a + sums.values.b);
    mean_square += share * sum_of(sums.squares.a + sums.squares.b);
  }
  double variance() const { return std::max(mean_square - mean * mean, 0.0); }
};

// Any of the rows may be absent.
struct NormStep {
  const std::byte *x, *weight, *bias;
  std::byte* out;
  const std::byte* next;
  float mean, factor;  // of x
  int64_t width;       // in whole lines
  bool stream;
};

// Returns the next row's sums.
template <DType kType>
[[gnu::noinline, gnu::flatten]] Sums normalise_lines(const NormStep& shared) {
  const NormStep step = shared;  // no store can change a copy
  constexpr int kChunks = kLineChunks<kType>;
  const Chunk mean = {splat(step.mean), splat(step.mean)};
  const Chunk ones = {splat(1), splat(1)};
  const V factor = splat(step.factor);
  Sums sums = {{zeros(), zeros()}, {zeros(), zeros()}};
  for (int64_t line = 0; line < step.width; line += kChunks * kChunk) {
    if (step.next != nullptr) {
      prefetch_chunk<kType>(step.next, line, kStreamAhead);
#pragma GCC unroll 4
      for (int c = 0; c < kChunks; ++c) sums.add(load_chunk<kType>(step.next, line + c * kChunk));
    }
    if (step.x == nullptr) continue;
#pragma GCC unroll 4
    for (int c = 0; c < kChunks; ++c) {
      const int64_t first = line + c * kChunk;
      const Chunk n = (load_chunk<kType>(step.x, first) - mean) * factor;
      const Chunk weight = step.weight != nullptr ? load_chunk<kType>(step.weight, first) : ones;
      const Chunk y = step.bias != nullptr ? mul_add(n, weight, load_chunk<kType>(step.bias, first))
                                           : n * weight;
      store_chunk<kType>(y, step.out, first, step.stream);
    }
  }
  return sums;
}

// Of x - centre.
template <DType kType>
[[gnu::noinline, gnu::flatten]] Moments moments_about(float centre, const std::byte* x,
                                                      int64_t width) {
  const int64_t whole = width / kChunk * kChunk;
  Sums sums = {{zeros(), zeros()}, {zeros(), zeros()}};
  for (int64_t first = 0; first < whole; first += kChunk)
    sums.add(load_chunk<kType>(x, first) - Chunk{splat(centre), splat(centre)});
  if (whole < width) {
    float centres[kChunk];  // zero where the row is padded
    for (int slot = 0; slot < kChunk; ++slot)
      centres[slot] = whole + channel_in_chunk(kType, kLanes, slot) < width ? centre : 0;
    PaddedPart rest(whole, kChunk, width - whole, size_of(kType));
    sums.add(load_chunk<kType>(rest.in(x), 0) - load_floats(centres));
  }
  Moments moments;
  moments.add(sums, 1.0 / width);
  return moments;
}

template <DType kType>
void normalise_rows(const LayerNormParams& p, const RowRun& run) {
  const int64_t width = p.x.width();
  const double share = 1.0 / width;
  const std::byte* x = nullptr;
  std::byte* out = nullptr;
  float mean = 0, factor = 0;
  for (int64_t row = run.begin; row <= run.end; ++row) {
    const std::byte* next = row < run.end ? row_address(p.x, row) : nullptr;
    Moments moments;
    in_parts<kType, kLineChunks<kType> * kChunk>(width, run.stream, [&](auto&& part) {
      const NormStep step = {part.in(x),
                             part.in(row_address(p.weight, 0)),
                             part.in(row_address(p.bias, 0)),
                             part.out(out),
                             part.in(next),
                             mean,
                             factor,
                             part.width,
                             part.stream};
      moments.add(normalise_lines<kType>(step), share);
    });
    if (next == nullptr) break;
    // Otherwise the variance is four fifths of the mean square, or more. The squares of a large
    // offset may also overflow.
    const bool cancels =
        5 * moments.mean * moments.mean > moments.mean_square || std::isinf(moments.mean_square);
    const float centre = cancels ? static_cast<float>(moments.mean) : 0;
    if (cancels) moments = moments_about<kType>(centre, next, width);
    mean = static_cast<float>(centre + moments.mean);
    factor = 1 / std::sqrt(static_cast<float>(moments.variance() + p.eps));
    x = next;
    out = row_address(p.out, row);
  }
}

template <DType kType>
constexpr RowKernel<LayerNormParams> kFunctions = normalise_rows<kType>;
