#pragma once

#include "kernels/api/operand_checks.h"

namespace plumbline {

// A mixture has E experts, of which each of N tokens takes K. The choice, which jumps at a tie, is
// an op of its own, so that route_weights and experts are smooth and have budgets.
//
// choices[n] = the indices of the K largest of logits[n], in any order, with ties broken in any
// way. They are distinct and below E whatever the logits are, NaN too.
//
// What is ranked may be the logits' sigmoid, and may have a bias added. With several `groups`, each
// a run of E / groups experts, only the `top_groups` whose best two have the largest sum take part.
struct TopKParams {
  static constexpr std::string_view kName = "top_k";

  TensorView logits;          // [N, E]
  TensorView choices;         // int32 [N, K]
  TensorView selection_bias;  // optional fp32 [E]
  bool sigmoid = false;
  int64_t groups = 1;
  int64_t top_groups = 1;

  bool ranks_logits() const { return !sigmoid && !selection_bias && groups == 1; }

  DType dtype() const { return logits.dtype; }

  static void tensors(auto& self, auto&& visit) {
    visit("logits", self.logits, Role::input);
    visit("selection_bias", self.selection_bias, Role::weight);
    visit("choices", self.choices, Role::output);
  }
  static void scalars(auto& self, auto&& visit) {
    visit("sigmoid", self.sigmoid);
    visit("groups", self.groups);
    visit("top_groups", self.top_groups);
  }
};

inline void check_choices(const OperandChecks& check, const TensorView& choices, int64_t tokens,
                          int64_t experts) {
  check.that(
      choices.rank == 2 && choices.width() > 0 && choices.width() <= experts,
      "choices is " + describe(choices) + ", not 1 to " + std::to_string(experts) + " per token");
  check.shaped("choices", choices, DType::i32, {tokens, choices.width()});
}

inline void validate(const TopKParams& params) {
  const OperandChecks check(TopKParams::kName);
  check.leading("logits", params.logits, 2);
  check_choices(check, params.choices, params.logits.rows(), params.logits.width());
  const int64_t experts = params.logits.width();
  check.optional("selection_bias", params.selection_bias, DType::f32, {experts});
  check.that(params.groups == 1 ||
                 (params.groups > 1 && experts % params.groups == 0 && experts / params.groups > 1),
             "groups must divide the experts into runs of two or more");
  check.that(params.top_groups >= 1 && params.top_groups <= params.groups &&
                 params.top_groups * (experts / params.groups) >= params.choices.width(),
             "top_groups must be from 1 to groups, and hold enough experts to choose from");
}

}  // namespace plumbline
