#pragma once

#include <cmath>

#include "kernels/api/operand_checks.h"

namespace plumbline {

// out = softcap(x * weight * factor)
struct ScaleParams {
  static constexpr std::string_view kName = "scale";

  TensorView x, out;  // [N, F]
  TensorView weight;  // optional [F], or [1] for every channel
  float factor = 1;
  float softcap = 0;  // y becomes softcap * tanh(y / softcap); 0 for none

  static void tensors(auto& self, auto&& visit) {
    visit("x", self.x, Role::input);
    visit("weight", self.weight, Role::weight);
    visit("out", self.out, Role::output);
  }
  static void scalars(auto& self, auto&& visit) {
    visit("factor", self.factor);
    visit("softcap", self.softcap);
  }
};

inline void validate(const ScaleParams& params) {
  const OperandChecks check(ScaleParams::kName);
  check.leading("x", params.x, 2);
  check.like("out", params.out, params.x);
  check.optional("weight", params.weight, params.x.dtype,
                 {params.weight.elements() == 1 ? 1 : params.x.width()});
  check.that(std::isfinite(params.factor), "factor must be finite");
  check.that(std::isfinite(params.softcap) && params.softcap >= 0,
             "softcap must be finite and not negative");
}

}  // namespace plumbline
