#pragma once

#include <cmath>

#include "kernels/api/operand_checks.h"

namespace plumbline {

// With r = 1 / sqrt(mean(x^2) + eps), n = r * x and g = dout * (weight_offset + weight):
//   dx = r * (g - n * mean(g * n)) + dsum,  dweight = the sum over all rows of dout * n
// Where the forward op added a residual, x is its `sum`, and dx is the gradient of both addends.
struct RmsNormBackwardParams {
  static constexpr std::string_view kName = "rmsnorm_backward";

  TensorView x, dout, dx;      // [N, F] or [N, H, F]
  TensorView weight, dweight;  // [F]
  TensorView dsum;             // optional, shaped like x: the gradient that passes by the norm
  float eps = 1e-6F;
  float weight_offset = 0;

  static void tensors(auto& self, auto&& visit) {
    visit("x", self.x, Role::input);
    visit("weight", self.weight, Role::weight);
    visit("dout", self.dout, Role::input);
    visit("dsum", self.dsum, Role::input);
    visit("dx", self.dx, Role::output);
    visit("dweight", self.dweight, Role::output);
  }
  static void scalars(auto& self, auto&& visit) {
    visit("eps", self.eps);
    visit("weight_offset", self.weight_offset);
  }
};

inline void validate(const RmsNormBackwardParams& params) {
  const OperandChecks check(RmsNormBackwardParams::kName);
  check.leading("x", params.x, params.x.rank == 3 ? 3 : 2);
  check.like("dout", params.dout, params.x);
  check.like("dx", params.dx, params.x);
  check.shaped("weight", params.weight, params.x.dtype, {params.x.width()});
  check.like("dweight", params.dweight, params.weight);
  if (params.dsum) check.like("dsum", params.dsum, params.x);
  check.that(std::isfinite(params.eps) && params.eps >= 0, "eps must be finite and not negative");
}

}  // namespace plumbline
