#pragma once

#include "kernels/api/ops/top_k.h"

namespace plumbline {

// weights[n, j] = softmax(logits[n])[e] * expert_scales[e] * factor, where e = choices[n, j].
// With `sigmoid`, each logit's sigmoid stands for the softmax, and renormalising divides by 1e-20
// more than the sum of the chosen ones.
// The caller keeps each token's choices distinct and below E.
struct RouteWeightsParams {
  static constexpr std::string_view kName = "route_weights";

  TensorView logits;         // [N, E]
  TensorView choices;        // int32 [N, K]
  TensorView expert_scales;  // optional [E]
  TensorView weights;        // fp32 [N, K]
  bool renormalise = true;   // the softmax is over the chosen experts, not over all
  bool sigmoid = false;
  float factor = 1;
  // Optional fp32 [E], for a kernel that makes the choices again. It has no part in the weights.
  TensorView selection_bias;

  static constexpr float kLeastSum = 1e-20F;

  DType dtype() const { return logits.dtype; }

  static void tensors(auto& self, auto&& visit) {
    visit("logits", self.logits, Role::input);
    visit("choices", self.choices, Role::input);
    visit("expert_scales", self.expert_scales, Role::weight);
    visit("selection_bias", self.selection_bias, Role::weight);
    visit("weights", self.weights, Role::output);
  }
  static void scalars(auto& self, auto&& visit) {
    visit("renormalise", self.renormalise);
    visit("sigmoid", self.sigmoid);
    visit("factor", self.factor);
  }
};

inline void validate(const RouteWeightsParams& params) {
  const OperandChecks check(RouteWeightsParams::kName);
  check.leading("logits", params.logits, 2);
  check_choices(check, params.choices, params.logits.rows(), params.logits.width());
  check.optional("expert_scales", params.expert_scales, params.logits.dtype,
                 {params.logits.width()});
  check.optional("selection_bias", params.selection_bias, DType::f32, {params.logits.width()});
  check.that(std::isfinite(params.factor), "factor must be finite");
  check.shaped("weights", params.weights, DType::f32,
               {params.logits.rows(), params.choices.width()});
}

}  // namespace plumbline
