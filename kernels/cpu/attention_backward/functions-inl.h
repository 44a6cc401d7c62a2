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

template <DType>
constexpr ScoreGradientKernel kFunctions = score_gradients;
