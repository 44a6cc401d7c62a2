#pragma once

#include "kernels/api/ops/top_k.h"

namespace plumbline {

// weights[n, j] = softmax(logits[n])[e] * expert_scales[e], where e = choices[n, j].
// The caller keeps each token's choices distinct and below E.
struct RouteWeightsParams {
  static constexpr std::string_view kName = "route_weights";

  TensorView logits;         // [N, E]
  TensorView choices;        // int32 [N, K]
  TensorView expert_scales;  // optional [E]
  TensorView weights;        // fp32 [N, K]
  bool renormalise = true;   // the softmax is over the chosen experts, not over all

  DType dtype() const { return logits.dtype; }

  static void tensors(auto& self, auto&& visit) {
    visit("logits", self.logits, Role::input);
    visit("choices", self.choices, Role::input);
    visit("expert_scales", self.expert_scales, Role::weight);
    visit("weights", self.weights, Role::output);
  }
  static void scalars(auto& self, auto&& visit) { visit("renormalise", self.renormalise); }
};

inline void validate(const RouteWeightsParams& params) {
  const OperandChecks check(RouteWeightsParams::kName);
  check.leading("logits", params.logits, 2);
  check_choices(check, params.choices, params.logits.rows(), params.logits.width());
  check.optional("expert_scales", params.expert_scales, params.logits.dtype,
                 {params.logits.width()});
  check.shaped("weights", params.weights, DType::f32,
               {params.logits.rows(), params.choices.width()});
}

}  // namespace plumbline
