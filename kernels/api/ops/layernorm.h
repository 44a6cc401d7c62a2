#pragma once

#include <cmath>

#include "kernels/api/operand_checks.h"

namespace plumbline {

// out = (x - mean(x)) / sqrt(var(x) + eps) * weight + bias, where the variance is the biased one:
// the mean of the squared deviations.
struct LayerNormParams {
  static constexpr std::string_view kName = "layernorm";

  TensorView x, out;        // [N, F], or [N, H, F] to normalise each head
  TensorView weight, bias;  // each optional, [F]
  float eps = 1e-5F;

  static void tensors(auto& self, auto&& visit) {
    visit("x", self.x, Role::input);
    visit("weight", self.weight, Role::weight);
    visit("bias", self.bias, Role::weight);
    visit("out", self.out, Role::output);
  }
  static void scalars(auto& self, auto&& visit) { visit("eps", self.eps); }
};

inline void validate(const LayerNormParams& params) {
  const OperandChecks check(LayerNormParams::kName);
  check.leading("x", params.x, params.x.rank == 3 ? 3 : 2);
  check.like("out", params.out, params.x);
  check.optional("weight", params.weight, params.x.dtype, {params.x.width()});
  check.optional("bias", params.bias, params.x.dtype, {params.x.width()});
  check.that(std::isfinite(params.eps) && params.eps >= 0, "eps must be finite and not negative");
}

}  // namespace plumbline
