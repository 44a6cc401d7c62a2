// The elementwise parts of the backward ops.

template <bool kCapped>
[[gnu::flatten]] void score_gradient_rows(const ScoreGradients step) {
  const V factor = splat(kCapped ? step.scale / step.softcap : step.scale);
  const int64_t stride = step.vectors * kLanes;
  for (int64_t query = 0; query < step.queries; ++query) {
    const V shift = splat(-step.lse[query]);
    const V delta = splat(step.delta[query]);
    for (int64_t i = query * stride; i < (query + 1) * stride; i += kLanes) {
      V centred = load(step.products + i) - delta;
      V exponent = mul_add(load(step.scores + i), factor, shift);
      if constexpr (kCapped) {
        const V tanh = tanh_of(load(step.scores + i) * factor);
        exponent = mul_add(tanh, splat(step.softcap), shift);
        centred = centred * (splat(1) - tanh * tanh);
      }
      const V p = exp2_flushed(exponent, splat(kLog2E));
      store(p, step.scores + i);
      store(p * centred, step.products + i);
    }
  }
}

inline void score_gradients(const ScoreGradients& step) {
  (step.softcap > 0 ? score_gradient_rows<true> : score_gradient_rows<false>)(step);
}

// On a width of whole lines.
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

template <DType kType>
NormSums norm_gradient(const NormGradientStep& step) {
  constexpr int64_t kLine = kLineChunks<kType> * kChunk;
  NormGradientStep part = step;
  part.width = step.width / kLine * kLine;
  const NormSums sums = norm_gradient_lines<kType>(part);
  if (part.width == step.width) return sums;

  const int64_t done = part.width * size_of(kType);
  const int64_t rest = step.width * size_of(kType) - done;
  Remainder copies[6];
  const auto tail = [&](const std::byte* row, int copy) {
    return row != nullptr ? copies[copy].zero_padded(row + done, rest) : nullptr;
  };
  const NormSums more =
      norm_gradient_lines<kType>({{tail(step.current.x, 0), tail(step.current.dout, 1),
                                   tail(step.current.dsum, 2), copies[3].data()},
                                  {tail(step.next.x, 4), tail(step.next.dout, 5)},
                                  step.factor,
                                  step.along,
                                  step.weights + part.width,
                                  step.dweight + part.width,
                                  kLine,
                                  false});
  if (step.current.x != nullptr) copies[3].copy_to(step.current.dx + done, rest);
  return {sums.squares + more.squares, sums.products + more.products};
}

template <DType kType>
void store_norm_weights(const float* chunks, int64_t width, std::byte* row) {
  Remainder chunk;
  for (int64_t first = 0; first < width; first += kChunk) {
    store_chunk<kType>(load_floats(chunks + first), chunk.data(), 0);
    std::memcpy(row + first * size_of(kType), chunk.data(),
                std::min(kChunk, width - first) * size_of(kType));
  }
}

// An activation is x * share(x). Its slope is share + x * share'.
struct Activated {
  V value, slope;
};

template <Activation kActivation>
[[gnu::flatten]] inline Activated activated_with_slope(V x) {
  if constexpr (kActivation == Activation::relu) {
    return {activate<kActivation>(x), if_less(zeros(), x, splat(1), zeros())};
  } else if constexpr (kActivation == Activation::gelu_erf) {
    const V share = times_normal_cdf(splat(1), x);
    const V density = scaled_decay(x * x * splat(0.5F)) * splat(0x1p-64F * 0.398942280F);
    return {x * share, mul_add(x, density, share)};
  } else {
    constexpr bool kSilu = kActivation == Activation::silu;
    const V logit = kSilu ? x : x * mul_add(x * x, splat(0.0713548163F), splat(1.59576912F));
    const V steepness = kSilu ? splat(1) : mul_add(x * x, splat(0.214064449F), splat(1.59576912F));
    // Scaled up, so that a tiny sigmoid stays normal until it has been multiplied.
    const V share = times_sigmoid(splat(0x1p20F), logit);
    const V value = x * splat(0x1p-20F) * share;
    const V plain = share * splat(0x1p-20F);
    return {value, mul_add(value * (splat(1) - plain), steepness, plain)};
  }
}

template <DType kType, Activation kActivation>
[[gnu::noinline, gnu::flatten]] void gate_gradient_chunks(const GateGradientRow row) {
  for (int64_t i = 0; i < row.width; i += kChunk) {
    for (const std::byte* input : {row.gate, row.up, row.dout})
      prefetch_chunk<kType>(input, i, kStreamAhead);
    const Chunk gate = load_chunk<kType>(row.gate, i);
    const Chunk dout = load_chunk<kType>(row.dout, i);
    const Activated a = activated_with_slope<kActivation>(gate.a);
    const Activated b = activated_with_slope<kActivation>(gate.b);
    store_chunk<kType>(dout * load_chunk<kType>(row.up, i) * Chunk{a.slope, b.slope}, row.dgate, i);
    store_chunk<kType>(dout * Chunk{a.value, b.value}, row.dup, i);
  }
}

template <DType kType, Activation kActivation>
void gate_gradient(const GateGradientRow& row) {
  GateGradientRow part = row;
  part.width = row.width / kChunk * kChunk;
  gate_gradient_chunks<kType, kActivation>(part);
  if (part.width == row.width) return;
  const int64_t done = part.width * size_of(kType);
  const int64_t rest = row.width * size_of(kType) - done;
  Remainder gate, up, dout, dgate, dup;
  gate_gradient_chunks<kType, kActivation>(
      {gate.zero_padded(row.gate + done, rest), up.zero_padded(row.up + done, rest),
       dout.zero_padded(row.dout + done, rest), dgate.data(), dup.data(), kChunk});
  dgate.copy_to(row.dgate + done, rest);
  dup.copy_to(row.dup + done, rest);
}

template <DType kType>
constexpr GradientFunctions kGradientFunctions = {
    .norm = norm_gradient<kType>,
    .store_norm_weights = store_norm_weights<kType>,
    .gate = {gate_gradient<kType, Activation::silu>, gate_gradient<kType, Activation::gelu_tanh>,
             gate_gradient<kType, Activation::gelu_erf>, gate_gradient<kType, Activation::relu>},
};
