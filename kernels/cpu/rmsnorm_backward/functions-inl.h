// Like the forward op, a pipeline: it writes one row's gradient while it sums over the next.
struct NormGradientStep {
  struct Row {
    const std::byte* x = nullptr;
    const std::byte* dout = nullptr;
    const std::byte* dsum = nullptr;
    std::byte* dx = nullptr;
  };
  Row current, next;
  float factor;  // dx = factor * dout * weight - along * x
  float along;
  const float* weights;  // from `load_padded`
  float* dweight;        // in the same order; is added to
  int64_t width;
  bool stream;
};

struct NormSums {
  float squares;   // of x
  float products;  // x * dout * weight
};

// On a width of whole lines. Returns the next row's sums.
template <DType kType>
[[gnu::noinline, gnu::flatten]] NormSums norm_gradient_lines(const NormGradientStep step) {
  constexpr int kChunks = kLineChunks<kType>;
  const V factor = splat(step.factor);
  const V along = splat(step.along);
  Chunk squares = {zeros(), zeros()};
  Chunk products = squares;
  for (int64_t line = 0; line < step.width; line += kChunks * kChunk) {
    if (step.next.x != nullptr) {
      prefetch_chunk<kType>(step.next.x, line, kStreamAhead);
      prefetch_chunk<kType>(step.next.dout, line, kStreamAhead);
#pragma GCC unroll 4
      for (int c = 0; c < kChunks; ++c) {
        const int64_t first = line + c * kChunk;
        const Chunk x = load_chunk<kType>(step.next.x, first);
        const Chunk g =
            load_chunk<kType>(step.next.dout, first) * load_floats(step.weights + first);
        squares = mul_add(x, x, squares);
        products = mul_add(x, g, products);
      }
    }
    if (step.current.x == nullptr) continue;
    if (step.current.dsum != nullptr) prefetch_chunk<kType>(step.current.dsum, line, kStreamAhead);
#pragma GCC unroll 4
    for (int c = 0; c < kChunks; ++c) {
      const int64_t first = line + c * kChunk;
      const Chunk x = load_chunk<kType>(step.current.x, first);
      const Chunk scaled = load_chunk<kType>(step.current.dout, first) * factor;
      store_floats(mul_add(scaled, x, load_floats(step.dweight + first)), step.dweight + first);
      Chunk dx = scaled * load_floats(step.weights + first) - x * along;
      if (step.current.dsum != nullptr) dx = dx + load_chunk<kType>(step.current.dsum, first);
      store_chunk<kType>(dx, step.current.dx, first, step.stream);
    }
  }
  return {sum_of(squares.a + squares.b), sum_of(products.a + products.b)};
}

// Adds the run's share of dweight to its scratch.
template <DType kType>
void norm_gradient_rows(const RmsNormBackwardParams& p, const RowRun& run) {
  const int64_t width = p.x.width();
  NormGradientStep::Row current;
  double factor = 0, along = 0;
  for (int64_t row = run.begin; row <= run.end; ++row) {
    NormGradientStep::Row next;
    if (row < run.end)
      next = {row_address(p.x, row), row_address(p.dout, row), row_address(p.dsum, row),
              row_address(p.dx, row)};
    NormSums sums = {};
    in_parts<kType, kLineChunks<kType> * kChunk>(width, run.stream, [&](auto&& part) {
      const NormSums more = norm_gradient_lines<kType>(
          {{part.in(current.x), part.in(current.dout), part.in(current.dsum), part.out(current.dx)},
           {part.in(next.x), part.in(next.dout)},
           static_cast<float>(factor),
           static_cast<float>(along),
           run.constants + part.first,
           run.scratch + part.first,
           part.width,
           part.stream});
      sums = {sums.squares + more.squares, sums.products + more.products};
    });
    factor = 1 / std::sqrt(double{sums.squares} / width + p.eps);
    along = factor * factor * factor * sums.products / width;
    current = next;
  }
}

template <DType kType>
constexpr RowKernel<RmsNormBackwardParams> kFunctions = norm_gradient_rows<kType>;
