template <DType kType>
[[gnu::noinline, gnu::flatten]] void scale_gradient_chunks(const std::byte* x,
                                                           const std::byte* dout, std::byte* dx,
                                                           int64_t width, float factor,
                                                           float softcap) {
  const auto slope = [&](V value) {
    const V tanh = tanh_of(value * splat(factor / softcap));
    return splat(1) - tanh * tanh;
  };
  for (int64_t i = 0; i < width; i += kChunk) {
    prefetch_chunk<kType>(dout, i, kStreamAhead);
    Chunk gradient = load_chunk<kType>(dout, i) * splat(factor);
    if (softcap > 0) {
      prefetch_chunk<kType>(x, i, kStreamAhead);
      const Chunk values = load_chunk<kType>(x, i);
      gradient = gradient * Chunk{slope(values.a), slope(values.b)};
    }
    store_chunk<kType>(gradient, dx, i);
  }
}

template <DType kType>
void scale_gradient_rows(const ScaleBackwardParams& p, const RowRun& run) {
  for (int64_t row = run.begin; row < run.end; ++row) {
    in_parts<kType>(p.dx.width(), false, [&](auto&& part) {
      scale_gradient_chunks<kType>(part.in(address(p.x, row)), part.in(address(p.dout, row)),
                                   part.out(address(p.dx, row)), part.width, p.factor, p.softcap);
    });
  }
}

template <DType kType>
constexpr RowKernel<ScaleBackwardParams> kFunctions = scale_gradient_rows<kType>;
