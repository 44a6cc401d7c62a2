#pragma once

#include "kernels/api/operand_checks.h"

namespace plumbline {

// out = x weight^T + bias
struct LinearParams {
  static constexpr std::string_view kName = "linear";

  TensorView x;       // [N, K]
  TensorView weight;  // [M, K]
  TensorView bias;    // optional [M]
  TensorView out;     // [N, M]

  static void tensors(auto& self, auto&& visit) {
    visit("x", self.x, Role::input);
    visit("weight", self.weight, Role::weight);
    visit("bias", self.bias, Role::weight);
    visit("out", self.out, Role::output);
  }
  static void scalars(auto&, auto&&) {}
};

inline void check_projection(const OperandChecks& check, const TensorView& x,
                             const TensorView& weight, const std::string& name,
                             const TensorView& product) {
  check.leading("x", x, 2);
  check.leading("weight", weight, 2);
  check.shaped("weight", weight, x.dtype, {weight.shape[0], x.width()});
  check.shaped(name, product, x.dtype, {x.rows(), weight.shape[0]});
}

inline void validate(const LinearParams& params) {
  const OperandChecks check(LinearParams::kName);
  check_projection(check, params.x, params.weight, "out", params.out);
  check.optional("bias", params.bias, params.x.dtype, {params.weight.shape[0]});
}

}  // namespace plumbline
