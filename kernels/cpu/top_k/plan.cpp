#include <cmath>

#include "kernels/cpu/top_k/by_token.h"

namespace plumbline::cpu {

// Insertion into a sorted list, which few logits get into once it is full.
template <>
Plan plan_kernel(const Machine& machine, const TopKParams& p) {
  const auto choose = [p](int64_t token, const float* logits, float* best) {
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
