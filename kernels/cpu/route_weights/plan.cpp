#include <numbers>
#include <numeric>

#include "kernels/cpu/top_k/by_token.h"

namespace plumbline::cpu {

template <>
Plan plan_kernel(const Machine& machine, const RouteWeightsParams& p) {
  const Target& target = *machine.target;
  const auto weigh = [p, &target](int64_t token, float* logits, float* chosen) {
    const int64_t count = p.choices.width();
    const auto expert = [&](int64_t j) { return read_as<int32_t>(address(p.choices, token, j)); };
    for (int64_t j = 0; p.renormalise && j < count; ++j) chosen[j] = logits[expert(j)];
    float* powers = p.renormalise ? chosen : logits;
    const int64_t terms = p.renormalise ? count : p.logits.width();
    std::fill(powers + terms, powers + round_up(terms, target.lanes), kNoLogit);
    float max = 0;
    float sum = 0;
    if (p.sigmoid) {
      std::transform(powers, powers + terms, powers, sigmoid_of);
      sum = p.renormalise ? std::accumulate(powers, powers + terms, RouteWeightsParams::kLeastSum)
                          : 1;
    } else {
      target.softmax_row(powers, round_up(terms, target.lanes), std::numbers::log2e_v<float>, &max,
                         &sum);
    }
    for (int64_t j = 0; j < count; ++j) {
      float scale[kMaxLanes] = {1};
      if (p.expert_scales)
        target.widen(p.logits.dtype, address(p.expert_scales, expert(j)), 1, scale);
      const float weight = powers[p.renormalise ? j : expert(j)] / sum * scale[0] * p.factor;
      std::memcpy(address(p.weights, token, j), &weight, sizeof weight);
    }
  };
  return plan_by_token(machine, "route_weights", p.logits, weigh, [p](float*, float*) {
    require_up_to(p.kName, "choices", p.choices, p.logits.width() - 1);
  });
}

}  // namespace plumbline::cpu
