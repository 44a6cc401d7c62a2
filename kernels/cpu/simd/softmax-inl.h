// Online softmax. The running maximum starts at the lowest finite value, not at -infinity, so a row
// that has seen no key yet subtracts no infinity from another.

template <bool kPairs, int kVectors>
[[gnu::flatten]] void softmax_vectors(const PanelSoftmax& step) {
  constexpr int64_t kStride = kVectors * kLanes;
  float* const scores = step.scores;
  const int64_t keys = step.keys;
  const V scale = splat(step.scale);
  V max[kVectors], sum[kVectors];
#pragma GCC unroll 3
  for (int v = 0; v < kVectors; ++v) max[v] = load(step.max + v * kLanes), sum[v] = zeros();
  for (const float* at = scores; at < scores + keys * kStride; at += 2 * kStride) {
#pragma GCC unroll 3
    for (int v = 0; v < kVectors; ++v)
      max[v] = larger(larger(load(at + v * kLanes), load(at + kStride + v * kLanes)), max[v]);
  }
  for (int64_t key = 0; key < keys; key += 2) {
#pragma GCC unroll 3
    for (int v = 0; v < kVectors; ++v) {
      float* at = scores + key * kStride + v * kLanes;
      const V even = exp2_for<kPairs>(load(at) - max[v], scale);
      const V odd = exp2_for<kPairs>(load(at + kStride) - max[v], scale);
      sum[v] = sum[v] + (even + odd);
      if constexpr (kPairs) {
        store(round_to_pairs(even, odd), at - key / 2 * kStride);
      } else {
        store(even, at);
        store(odd, at + kStride);
      }
    }
  }
#pragma GCC unroll 3
  for (int v = 0, lane = 0; v < kVectors; ++v, lane += kLanes) {
    const V keep = exp2_flushed(load(step.max + lane) - max[v], scale);
    store(max[v], step.max + lane);
    store(keep, step.keep + lane);
    store(mul_add(load(step.sum + lane), keep, sum[v]), step.sum + lane);
  }
}

template <bool kPairs>
void softmax_panel(const PanelSoftmax& step) {
  std::array{softmax_vectors<kPairs, 1>, softmax_vectors<kPairs, 2>,
             softmax_vectors<kPairs, 3>}[step.vectors - 1](step);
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
