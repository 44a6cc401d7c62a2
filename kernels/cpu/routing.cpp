// The choice of experts, and their weights.

#include <cmath>
#include <limits>
#include <numbers>

#include "kernels/cpu/planners.h"
#include "kernels/cpu/tasks.h"
#include "kernels/cpu/tensor_access.h"
#include "kernels/cpu/workspace.h"

namespace plumbline::cpu {
namespace {

constexpr float kNoLogit = -std::numeric_limits<float>::infinity();

// Calls body(token, logits, scratch) with each token's logits in fp32, and room for as many more.
Plan plan_by_token(const Machine& machine, std::string_view kernel, const TensorView& logits,
                   auto before, auto body) {
  WorkspaceLayout layout;
  const int64_t padded = round_up(logits.width(), kMaxLanes);
  const WorkspaceLayout::Array rows = layout.add(2 * padded, machine.threads);
  const auto widen = machine.target->widening(logits.dtype).pack_rows;
  const auto run = [=](void* workspace) {
    before();
    for_each_run(machine.threads, logits.rows(), 4 * padded,
                 [&](int64_t begin, int64_t end, int thread) {
                   float* row = rows.in(workspace, thread);
                   for (int64_t token = begin; token < end; ++token) {
                     widen({address(logits, token), 0, 1}, logits.width(), row, 0);
                     body(token, row, row + padded);
                   }
                 });
  };
  return {.name = machine.kernel_name(kernel, logits.dtype),
          .workspace_bytes = layout.bytes(),
          .batch_invariant = true,
          .run = run};
}

}  // namespace

// Insertion into a sorted list, which few logits get into once it is full.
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
  return plan_by_token(
      machine, "top_k", p.logits, [] {}, choose);
}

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
    target.softmax_row(powers, round_up(terms, target.lanes), std::numbers::log2e_v<float>, &max,
                       &sum);
    for (int64_t j = 0; j < count; ++j) {
      float scale[kMaxLanes] = {1};
      if (p.expert_scales) {
        target.widening(p.logits.dtype)
            .pack_rows({address(p.expert_scales, expert(j)), 0, 1}, 1, scale, 0);
      }
      const float weight = powers[p.renormalise ? j : expert(j)] / sum * scale[0];
      std::memcpy(address(p.weights, token, j), &weight, sizeof weight);
    }
  };
  return plan_by_token(
      machine, "route_weights", p.logits,
      [p] { require_up_to(p.kName, "choices", p.choices, p.logits.width() - 1); }, weigh);
}

}  // namespace plumbline::cpu
