#pragma once

#include "kernels/api/formats/format_table.h"

namespace plumbline {

// out = x weight^T + bias
struct LinearParams {
  static constexpr std::string_view kName = "linear";

  TensorView x;       // [N, K]
  TensorView weight;  // [M, K]
  TensorView bias;    // optional [M]
  TensorView out;     // [N, M]
  // With a format, `weight` holds the codes, and these are its other parts.
  TensorView weight_scales, weight_zeros, weight_groups, weight_factors;
  FormatId weight_format = FormatId::implied;

  Weight matrix() const {
    return format_of(weight_format)
        .weight(x.width(), {weight, weight_scales, weight_zeros, weight_groups, weight_factors});
  }
  void set_matrix(const Weight& matrix) {
    weight = matrix.codes;
    weight_scales = matrix.scales;
    weight_zeros = matrix.zeros;
    weight_groups = matrix.groups;
    weight_factors = matrix.factors;
    weight_format = matrix.format->id;
  }

  static void tensors(auto& self, auto&& visit) {
    visit("x", self.x, Role::input);
    visit("weight", self.weight, Role::weight);
    visit("bias", self.bias, Role::weight);
    visit("weight_scales", self.weight_scales, Role::weight);
    visit("weight_zeros", self.weight_zeros, Role::weight);
    visit("weight_groups", self.weight_groups, Role::weight);
    visit("weight_factors", self.weight_factors, Role::weight);
    visit("out", self.out, Role::output);
  }
  static void scalars(auto& self, auto&& visit) { visit("weight_format", self.weight_format); }
};

inline void validate(const LinearParams& params) {
  const OperandChecks check(LinearParams::kName);
  check.leading("x", params.x, 2);
  const Weight weight = params.matrix();
  weight.format->check(check, "weight", weight, params.x.dtype);
  check.shaped("out", params.out, params.x.dtype, {params.x.rows(), weight.rows});
  check.optional("bias", params.bias, params.x.dtype, {weight.rows});
}

}  // namespace plumbline
