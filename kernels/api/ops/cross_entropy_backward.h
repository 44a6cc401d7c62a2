#pragma once

#include "kernels/api/operand_checks.h"

namespace plumbline {

// A token's loss is -log softmax(logits)[target], so dlogits = dout * (softmax(logits) - one-hot).
// A negative target has no loss, and gives zeros. The caller keeps the targets below V.
struct CrossEntropyBackwardParams {
  static constexpr std::string_view kName = "cross_entropy_backward";

  TensorView logits, dlogits;  // [N, V]
  TensorView targets;          // int32 [N]
  TensorView dout;             // fp32 [N, 1]: 1 / n in a mean over n tokens

  static void tensors(auto& self, auto&& visit) {
    visit("logits", self.logits, Role::input);
    visit("targets", self.targets, Role::input);
    visit("dout", self.dout, Role::input);
    visit("dlogits", self.dlogits, Role::output);
  }
  static void scalars(auto&, auto&&) {}
};

inline void validate(const CrossEntropyBackwardParams& params) {
  const OperandChecks check(CrossEntropyBackwardParams::kName);
  check.leading("logits", params.logits, 2);
  check.shaped("targets", params.targets, DType::i32, {params.logits.rows()});
  check.shaped("dout", params.dout, DType::f32, {params.logits.rows(), 1});
  check.like("dlogits", params.dlogits, params.logits);
}

}  // namespace plumbline
