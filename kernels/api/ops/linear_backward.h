#pragma once

#include "kernels/api/ops/linear.h"

namespace plumbline {

// dx = dout weight,  dweight = dout^T x,  dbias = the sum of dout's rows
struct LinearBackwardParams {
  static constexpr std::string_view kName = "linear_backward";

  TensorView x, dx;            // [N, K]
  TensorView weight, dweight;  // [M, K]
  TensorView dout;             // [N, M]
  TensorView dbias;            // optional [M]

  static void tensors(auto& self, auto&& visit) {
    visit("x", self.x, Role::input);
    visit("weight", self.weight, Role::weight);
    visit("dout", self.dout, Role::input);
    visit("dx", self.dx, Role::output);
    visit("dweight", self.dweight, Role::output);
    visit("dbias", self.dbias, Role::output);
  }
  static void scalars(auto&, auto&&) {}
};

inline void validate(const LinearBackwardParams& params) {
  const OperandChecks check(LinearBackwardParams::kName);
  check.leading("x", params.x, 2);
  check.leading("weight", params.weight, 2);
  check.shaped("weight", params.weight, params.x.dtype, {params.weight.shape[0], params.x.width()});
  check.shaped("dout", params.dout, params.x.dtype, {params.x.rows(), params.weight.shape[0]});
  check.like("dx", params.dx, params.x);
  check.like("dweight", params.dweight, params.weight);
  check.optional("dbias", params.dbias, params.x.dtype, {params.weight.shape[0]});
}

}  // namespace plumbline
