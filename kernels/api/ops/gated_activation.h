#pragma once

#include "kernels/api/activation.h"
#include "kernels/api/operand_checks.h"

namespace plumbline {

// out = activation(gate) * up, or without `up` the activation alone
struct GatedActivationParams {
  static constexpr std::string_view kName = "gated_activation";

  TensorView gate, up, out;  // [N, F]
  Activation activation = Activation::silu;

  static void tensors(auto& self, auto&& visit) {
    visit("gate", self.gate, Role::input);
    visit("up", self.up, Role::input);
    visit("out", self.out, Role::output);
  }
  static void scalars(auto& self, auto&& visit) { visit("activation", self.activation); }
};

inline void validate(const GatedActivationParams& params) {
  const OperandChecks check(GatedActivationParams::kName);
  check.leading("gate", params.gate, 2);
  if (params.up) check.like("up", params.up, params.gate);
  check.like("out", params.out, params.gate);
}

}  // namespace plumbline
