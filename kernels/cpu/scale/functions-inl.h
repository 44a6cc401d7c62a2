template <DType kType>
[[gnu::noinline, gnu::flatten]] void scale_chunks(const std::byte* x, const std::byte* weights,
                                                  std::byte* out, int64_t width, bool streaming,
                                                  float factor, float softcap) {
  const V cap = splat(softcap);
  for (int64_t i = 0; i < width; i += kChunk) {
    prefetch_chunk<kType>(x, i, kStreamAhead);
    Chunk y = load_chunk<kType>(x, i) * splat(factor);
    if (weights != nullptr) y = y * load_chunk<kType>(weights, i);
    if (softcap > 0) y = Chunk{tanh_of(y.a / cap), tanh_of(y.b / cap)} * cap;
    store_chunk<kType>(y, out, i, streaming);
  }
}

template <DType kType>
void scale_rows(const ScaleParams& p, const RowRun& run) {
  const std::byte* weights = p.weight.as<std::byte>();
  float uniform[kLanes] = {1};
  if (p.weight.elements() == 1)
    store(load_vector<kType>(std::exchange(weights, nullptr), size_of(kType)), uniform);
  for (int64_t row = run.begin; row < run.end; ++row) {
    in_parts<kType>(p.out.width(), run.stream, [&](auto&& part) {
      scale_chunks<kType>(part.in(address(p.x, row)), part.in(weights),
                          part.out(address(p.out, row)), part.width, part.stream,
                          uniform[0] * p.factor, p.softcap);
    });
  }
}

template <DType kType>
constexpr RowKernel<ScaleParams> kFunctions = scale_rows<kType>;
