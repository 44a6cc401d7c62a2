#pragma once

#include "kernels/api/activation.h"
#include "kernels/api/operand_checks.h"

namespace plumbline {

// dgate = dout * up * activation'(gate),  dup = dout * activation(gate). ReLU's slope at 0 is 0.
struct GatedActivationBackwardParams {
  static constexpr std::string_view kName = "gated_activation_backward";

  TensorView gate, up, dout, dgate, dup;  // [N, F]
  Activation activation = Activation::silu;

  static void tensors(auto& self, auto&& visit) {
    visit("gate", self.gate, Role::input);
    visit("up", self.up, Role::input);
    visit("dout", self.dout, Role::input);
    visit("dgate", self.dgate, Role::output);
    visit("dup", self.dup, Role::output);
  }
  static void scalars(auto& self, auto&& visit) { visit("activation", self.activation); }
};

inline void validate(const GatedActivationBackwardParams& params) {
  const OperandChecks check(GatedActivationBackwardParams::kName);
  check.leading("gate", params.gate, 2);
  check.like("up", params.up, params.gate);
  check.like("dout", params.dout, params.gate);
  check.like("dgate", params.dgate, params.gate);
  check.like("dup", params.dup, params.gate);
}

}  // namespace plumbline
