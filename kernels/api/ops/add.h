#pragma once

#include "kernels/api/ops/rmsnorm.h"

namespace plumbline {

// out = a + b
struct AddParams {
  static constexpr std::string_view kName = "add";

  TensorView a, b, out;  // [N, F]

  static void tensors(auto& self, auto&& visit) {
    visit("a", self.a, Role::input);
    visit("b", self.b, Role::input);
    visit("out", self.out, Role::output);
  }
  static void scalars(auto&, auto&&) {}
};

// Whether some operands are fp32 in a 16-bit model.
inline bool has_wide_residual(const AddParams& params) {
  return params.a.dtype != params.out.dtype || params.b.dtype != params.out.dtype;
}

// One kernel serves both ops that take a wide residual: an add is the fused norm with no `out`.
inline RmsNormParams as_sum_alone(const AddParams& add) {
  return {.x = add.b, .residual = add.a, .sum = add.out};
}

inline void validate(const AddParams& params) {
  const OperandChecks check(AddParams::kName);
  check.leading("a", params.a, 2);
  TensorView narrow = params.a;
  for (const TensorView& other : {params.b, params.out}) {
    if (narrow.dtype == DType::f32 && size_of(other.dtype) == 2) narrow.dtype = other.dtype;
  }
  check.like_or_wide("b", params.b, narrow);
  check.like_or_wide("out", params.out, narrow);
}

}  // namespace plumbline
