#pragma once

#include <cmath>

#include "kernels/api/operand_checks.h"

namespace plumbline {

// dx = dout * factor * (1 - tanh(x * factor / softcap)^2), or dout * factor without a soft-cap.
struct ScaleBackwardParams {
  static constexpr std::string_view kName = "scale_backward";

  TensorView x, dout, dx;  // [N, F]
  float factor = 1;
  float softcap = 0;

  static void tensors(auto& self, auto&& visit) {
    visit("x", self.x, Role::input);
    visit("dout", self.dout, Role::input);
    visit("dx", self.dx, Role::output);
  }
  static void scalars(auto& self, auto&& visit) {
    visit("factor", self.factor);
    visit("softcap", self.softcap);
  }
};

inline void validate(const ScaleBackwardParams& params) {
  const OperandChecks check(ScaleBackwardParams::kName);
  check.leading("x", params.x, 2);
  check.like("dout", params.dout, params.x);
  check.like("dx", params.dx, params.x);
  check.that(std::isfinite(params.factor), "factor must be finite");
  check.that(std::isfinite(params.softcap) && params.softcap >= 0,
             "softcap must be finite and not negative");
}

}  // namespace plumbline
