using Lanes [[gnu::vector_size(4 * kLanes)]] = float;

// The butterflies between lanes kHalf apart and further, as far as the order goes.
template <size_t kHalf, size_t... kLane>
inline void lane_butterflies(Lanes& x, int64_t order, std::index_sequence<kLane...> lanes) {
  if constexpr (kHalf < kLanes) {
    if (order <= int64_t{kHalf}) return;
    x = __builtin_shufflevector(x, x, (kLane ^ kHalf)...) +
        x * Lanes{((kLane & kHalf) == 0 ? 1.0F : -1.0F)...};
    lane_butterflies<2 * kHalf>(x, order, lanes);
  }
}

inline V mixed_lanes(V v, int64_t order = kLanes) {
  Lanes x;
  store(v, &x);
  lane_butterflies<1>(x, order, std::make_index_sequence<kLanes>());
  return load(&x);
}

// The first levels run as a row is read, and the last as it is written. The transform treats all
// bits of a channel's index alike, so a chunk's order of channels matters only to runs within it.
template <DType kType>
[[gnu::noinline, gnu::flatten]] void rotate_runs(const std::byte* in, std::byte* out, int64_t width,
                                                 int64_t order, float* values, bool streaming) {
  constexpr int64_t kBytes = kLanes * size_of(kType);
  const V factor = splat(1 / std::sqrt(static_cast<float>(order)));
  if (order <= kChunk) {
    for (int64_t i = 0; i < width * size_of(kType); i += 2 * kBytes) {
      prefetch(in, i + kStreamAhead);
      const V a = mixed_lanes(load_vector<kType>(in + i) * factor, order);
      const V b = mixed_lanes(load_vector<kType>(in + i + kBytes) * factor, order);
      store_vector<kType>(order == kChunk ? a + b : a, out + i, kBytes);
      store_vector<kType>(order == kChunk ? a - b : b, out + i + kBytes, kBytes);
    }
    return;
  }
  for (int64_t i = 0; i < width; i += kChunk) {
    prefetch_chunk<kType>(in, i, kStreamAhead);
    const Chunk x = load_chunk<kType>(in, i) * factor;
    store_floats({mixed_lanes(x.a + x.b), mixed_lanes(x.a - x.b)}, values + i);
  }
  const int64_t last = order / 2;
  for (int64_t half = kChunk; half < last; half *= 2) {
    for (int64_t i = 0; i < width; i = (i + kChunk + half) & ~half) {
      const Chunk low = load_floats(values + i);
      const Chunk high = load_floats(values + i + half);
      store_floats(low + high, values + i);
      store_floats(low - high, values + i + half);
    }
  }
  for (int64_t i = 0; i < width; i += kChunk) {
    const V sign = splat((i & last) == 0 ? 1.0F : -1.0F);
    store_chunk<kType>(
        mul_add(load_floats(values + (i | last)), {sign, sign}, load_floats(values + (i & ~last))),
        out, i, streaming);
  }
}

template <DType kType>
void rotate_rows(const HadamardParams& p, const RowRun& run) {
  for (int64_t row = run.begin; row < run.end; ++row) {
    in_parts<kType>(p.x.width(), run.stream, [&](auto&& part) {
      rotate_runs<kType>(part.in(address(p.x, row)), part.out(address(p.out, row)), part.width,
                         p.order, run.scratch, part.stream);
    });
  }
}

template <DType kType>
constexpr RowKernel<HadamardParams> kFunctions = rotate_rows<kType>;
