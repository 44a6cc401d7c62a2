[[gnu::flatten]] inline void adjust_scores(float* scores, int64_t count, float scale, float softcap,
                                           const float* mask) {
  const V factor = splat(softcap > 0 ? scale / softcap : scale);
  for (int64_t i = 0; i < count; i += kLanes) {
    V score = load(scores + i) * factor;
    if (softcap > 0) score = tanh_of(score) * splat(softcap);
    if (mask != nullptr) {
      // A hidden key stays hidden even if its score is not finite.
      const V added = load(mask + i);
      score = if_less(added, splat(std::numeric_limits<float>::lowest()), added, score + added);
    }
    store(score, scores + i);
  }
}

[[gnu::flatten]] inline void merge_panels(const PanelResult& whole, const PanelResult& part,
                                          int64_t channels, int64_t vectors, float scale) {
  V ours[kPanelVectors], theirs[kPanelVectors];
  for (int64_t v = 0, lane = 0; v < vectors; ++v, lane += kLanes) {
    const V max = larger(load(whole.max + lane), load(part.max + lane));
    ours[v] = exp2_flushed(load(whole.max + lane) - max, splat(scale));
    theirs[v] = exp2_flushed(load(part.max + lane) - max, splat(scale));
    store(max, whole.max + lane);
    store(mul_add(load(whole.sum + lane), ours[v], load(part.sum + lane) * theirs[v]),
          whole.sum + lane);
  }
  for (int64_t at = 0; at < channels * vectors * kLanes;) {
    for (int64_t v = 0; v < vectors; ++v, at += kLanes)
      store(mul_add(load(whole.output + at), ours[v], load(part.output + at) * theirs[v]),
            whole.output + at);
  }
}

#include "kernels/cpu/attention/int8_passes-inl.h"
#include "kernels/cpu/attention/pair_passes-inl.h"
// That one first.
#include "kernels/cpu/attention/pair_code_passes-inl.h"

template <DType>
constexpr AttentionFunctions kFunctions = [] {
  AttentionFunctions functions = {merge_panels,          adjust_scores, dot_rows<DType::f8>,
                                  weigh_rows<DType::f8>, dot_int8,      weigh_int8};
  if constexpr (kHasPairs) {
    functions.pair_passes = {{{score_pairs, weigh_pairs},
                              {score_codes<DType::i8>, weigh_codes<DType::i8>},
                              {score_codes<DType::f8>, weigh_codes<DType::f8>}}};
    functions.dequantise_pairs = {dequantise_pairs<DType::i8>, dequantise_pairs<DType::f8>};
  }
  return functions;
}();
