#pragma once

#include "kernels/api/operand_checks.h"

namespace plumbline {

// A mixture has E experts, of which each of N tokens takes K. The choice, which jumps at a tie, is
// an op of its own, so that route_weights and experts are smooth and have budgets.
//
// choices[n] = the indices of the K largest of logits[n], in any order, with ties broken in any
// way. They are distinct and below E whatever the logits are, NaN too.
struct TopKParams {
  static constexpr std::string_view kName = "top_k";

  TensorView logits;   // [N, E]
  TensorView choices;  // int32 [N, K]

  DType dtype() const { return logits.dtype; }

  static void tensors(auto& self, auto&& visit) {
    visit("logits", self.logits, Role::input);
    visit("choices", self.choices, Role::output);
  }
  static void scalars(auto&, auto&&) {}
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
}

}  // namespace plumbline
