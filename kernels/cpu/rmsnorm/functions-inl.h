// RMSNorm is a pipeline: one loop writes a row and sums the squares of the next, so that reading
// and writing memory never wait for each other. Either row may be absent. With a residual it
// normalises the fp32 sum, not the rounded one that it stores.
struct NormStep {
  struct Row {
    const std::byte* x = nullptr;
    const std::byte* residual = nullptr;  // if there is one
    std::byte* out = nullptr;             // of `next`: for x + residual
  };
  Row current, next;
  float scale;           // of the current row
  const float* weights;  // from `load_padded`
  int64_t width;
  bool stream;
};

template <DType kType, bool kResidual>
inline Chunk norm_input(const NormStep::Row& row, int64_t first) {
  const Chunk x = load_chunk<kType>(row.x, first);
  if constexpr (kResidual) return x + load_chunk<kType>(row.residual, first);
  return x;
}

// On a width of whole lines. Returns the next row's sum of squares.
template <DType kType, bool kResidual>
[[gnu::noinline, gnu::flatten]] float normalise_lines(const NormStep& shared) {
  const NormStep step = shared;  // no store can change a copy
  constexpr int kChunks = kLineChunks<kType>;
  const V scale = splat(step.scale);
  Chunk squares = {zeros(), zeros()};
  for (int64_t line = 0; line < step.width; line += kChunks * kChunk) {
    if (step.next.x != nullptr) {
      prefetch_chunk<kType>(step.next.x, line, kStreamAhead);
      if constexpr (kResidual) prefetch_chunk<kType>(step.next.residual, line, kStreamAhead);
#pragma GCC unroll 4
      for (int c = 0; c < kChunks; ++c) {
        const Chunk h = norm_input<kType, kResidual>(step.next, line + c * kChunk);
        if constexpr (kResidual)
          store_chunk<kType>(h, step.next.out, line + c * kChunk, step.stream);
        squares = mul_add(h, h, squares);
      }
    }
    if (step.current.x != nullptr) {
#pragma GCC unroll 4
      for (int c = 0; c < kChunks; ++c) {
        const int64_t first = line + c * kChunk;
        const Chunk h = norm_input<kType, kResidual>(step.current, first);
        store_chunk<kType>(h * scale * load_floats(step.weights + first), step.current.out, first,
                           step.stream);
      }
    }
  }
  return sum_of(squares.a + squares.b);
}

template <DType kType>
void normalise_rows(const RmsNormParams& p, const RowRun& run) {
  const auto lines = p.residual ? normalise_lines<kType, true> : normalise_lines<kType, false>;
  const int64_t width = p.x.width();
  NormStep::Row current;
  float scale = 0;
  for (int64_t row = run.begin; row <= run.end; ++row) {
    NormStep::Row next;
    if (row < run.end)
      next = {row_address(p.x, row), row_address(p.residual, row), row_address(p.sum, row)};
    float squares = 0;
    in_parts<kType, kLineChunks<kType> * kChunk>(width, run.stream, [&](auto&& part) {
      squares += lines({{part.in(current.x), part.in(current.residual), part.out(current.out)},
                        {part.in(next.x), part.in(next.residual), part.out(next.out)},
                        scale,
                        run.constants + part.first,
                        part.width,
                        part.stream});
    });
    if (row == run.end) break;
    scale = static_cast<float>(1 / std::sqrt(double{squares} / width + p.eps));
    current = {next.x, next.residual, row_address(p.out, row)};
  }
}

template <DType kType>
constexpr RowKernel<RmsNormParams> kFunctions = normalise_rows<kType>;
