#pragma once

#include "kernels/api/operand_checks.h"

namespace plumbline {

// out = x * SiLU(gate), or x * sigmoid(gate). With a weight it is the gated norm: each head of x is
// first divided by sqrt(mean(x^2) + eps), and multiplied by the weight.
struct OutputGateParams {
  static constexpr std::string_view kName = "output_gate";

  TensorView x, out;  // [N, H, F]
  TensorView gate;    // [N, H, F], or [N, H, 1] for one gate on a whole head
  TensorView weight;  // optional [F]
  float eps = 1e-6F;
  bool sigmoid = false;

  static void tensors(auto& self, auto&& visit) {
    visit("x", self.x, Role::input);
    visit("gate", self.gate, Role::input);
    visit("weight", self.weight, Role::weight);
    visit("out", self.out, Role::output);
  }
  static void scalars(auto& self, auto&& visit) {
    visit("eps", self.eps);
    visit("sigmoid", self.sigmoid);
  }
};

inline void validate(const OutputGateParams& params) {
  const OperandChecks check(OutputGateParams::kName);
  check.leading("x", params.x, 3);
  check.like("out", params.out, params.x);
  check.like("gate", params.gate, params.gate.shape[2] == 1 ? params.x.slice(2, 0, 1) : params.x);
  check.optional("weight", params.weight, params.x.dtype, {params.x.width()});
  check.that(std::isfinite(params.eps) && params.eps >= 0, "eps must be finite and not negative");
}

}  // namespace plumbline
