#include <cmath>

#include "kernels/cpu/top_k/by_token.h"

namespace plumbline::cpu {

namespace {

// Scores are finite, so that the losing groups' rank below them all.
void score_experts(const TopKParams& p, float* scores) {
  constexpr float kLeast = std::numeric_limits<float>::lowest();
  for (int64_t e = 0; e < p.logits.width(); ++e) {
    if (p.sigmoid) scores[e] = sigmoid_of(scores[e]);
    if (p.selection_bias) scores[e] += read_as<float>(address(p.selection_bias, e));
    scores[e] = scores[e] > kLeast ? scores[e] : kLeast;
  }
}

void drop_losing_groups(const TopKParams& p, float* scores, float* sums) {
  const int64_t size = p.logits.width() / p.groups;
  for (int64_t group = 0; group < p.groups; ++group) {
    float best = kNoLogit, second = kNoLogit;
    for (const float score : std::span(scores + group * size, size)) {
      second = std::max(second, std::min(best, score));
      best = std::max(best, score);
    }
    sums[group] = best + second;
  }
  for (int64_t group = 0; group < p.groups; ++group) {
    int64_t place = 0;
    for (int64_t other = 0; other < p.groups; ++other)
      place += sums[other] > sums[group] || (sums[other] == sums[group] && other < group) ? 1 : 0;
    if (place >= p.top_groups) std::fill_n(scores + group * size, size, kNoLogit);
  }
}

}  // namespace

// Insertion into a sorted list, which few logits get into once it is full.
template <>
Plan plan_kernel(const Machine& machine, const TopKParams& p) {
  const auto choose = [p](int64_t token, float* logits, float* best) {
    if (!p.ranks_logits()) score_experts(p, logits);
    if (p.groups > 1) drop_losing_groups(p, logits, best);
    const int64_t count = p.choices.width();
    std::byte* choices = address(p.choices, token);
    for (int32_t expert = 0; expert < p.logits.width(); ++expert) {
      if (expert >= count && !(logits[expert] > best[count - 1])) continue;
      const float logit = std::isnan(logits[expert]) ? kNoLogit : logits[expert];
      int64_t place = std::min<int64_t>(expert, count - 1);
      for (; place > 0 && best[place - 1] < logit; --place) {
        best[place] = best[place - 1];
        std::memcpy(choices + place * sizeof expert, choices + (place - 1) * sizeof expert,
                    sizeof expert);
      }
      best[place] = logit;
      std::memcpy(choices + place * sizeof expert, &expert, sizeof expert);
    }
  };
  return plan_by_token(machine, "top_k", p.logits, choose);
}

}  // namespace plumbline::cpu
