// Online softmax. The running maximum starts at the lowest finite value, not at -infinity, so a row
// that has seen no key yet subtracts no infinity from another.

template <bool kPairs>
[[gnu::flatten]] void softmax_panel(const PanelSoftmax& step) {
  const int64_t stride = step.vectors * kLanes;
  const int64_t keys = step.keys;
  const V scale = splat(step.scale);
  for (int64_t lane = 0; lane < stride; lane += kLanes) {
    float* scores = step.scores + lane;
    const V old_max = load(step.max + lane);
    V max = old_max;
    for (int64_t key = 0; key < keys; key += 2) {
      max = larger(larger(load(scores + key * stride), load(scores + (key + 1) * stride)), max);
    }
    V sum = zeros();
    for (int64_t key = 0; key < keys; key += 2) {
      const V even = exp2_flushed(load(scores + key * stride) - max, scale);
      const V odd = exp2_flushed(load(scores + (key + 1) * stride) - max, scale);
      sum = sum + (even + odd);
      if constexpr (kPairs) {
        store(join_bf16(even, odd), scores + key / 2 * stride);
      } else {
        store(even, scores + key * stride);
        store(odd, scores + (key + 1) * stride);
      }
    }
    const V keep = exp2_flushed(old_max - max, scale);
    store(max, step.max + lane);
    store(keep, step.keep + lane);
    store(mul_add(load(step.sum + lane), keep, sum), step.sum + lane);
  }
}

[[gnu::flatten]] inline void softmax_row(float* scores, int64_t count, float scale, float* row_max,
                                         float* row_sum) {
  V max = splat(std::numeric_limits<float>::lowest());
  for (int64_t i = 0; i < count; i += kLanes) max = larger(load(scores + i), max);
  *row_max = max_of(max);
  max = splat(*row_max);
  V sum = zeros();
#pragma GCC unroll 2
  for (int64_t i = 0; i < count; i += kLanes) {
    const V probability = exp2_flushed(load(scores + i) - max, splat(scale));
    sum = sum + probability;
    store(probability, scores + i);
  }
  *row_sum = sum_of(sum);
}
