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

[[gnu::flatten]] inline void pair_gradients(const ScoreGradients& given, const Rows& to) {
  const ScoreGradients step = given;
  const Rows rows = to;
  const int64_t stride = step.vectors * kLanes;
  for (int64_t query = 0; query < step.queries; query += 2) {
    for (int64_t lane = 0; lane < stride; lane += kLanes) {
      const int64_t from = query * stride + lane;
      const V even = load(step.products + from);
      const V odd = load(step.products + from + stride);
      store(round_in_order(even, even), rows[query] + 2 * lane);
      store(round_in_order(odd, odd), rows[query + 1] + 2 * lane);
      store(round_to_pairs(even, odd), step.products + query / 2 * stride + lane);
      store(round_to_pairs(load(step.scores + from), load(step.scores + from + stride)),
            step.scores + query / 2 * stride + lane);
    }
  }
}

template <DType>
constexpr BackwardFunctions kFunctions = {score_gradients, pair_gradients};
