#pragma once

#include <cmath>

#include "kernels/api/operand_checks.h"

namespace plumbline {

// out = h / sqrt(mean(h^2) + eps) * (weight_offset + weight), where h = x + residual.
struct RmsNormParams {
  static constexpr std::string_view kName = "rmsnorm";

  TensorView x, out;         // [N, F], or [N, H, F] to normalise each head
  TensorView weight;         // [F]
  TensorView residual, sum;  // optional, together, shaped like x; `sum` receives h
  float eps = 1e-6F;
  float weight_offset = 0;

  static void tensors(auto& self, auto&& visit) {
    visit("x", self.x, Role::input);
    visit("weight", self.weight, Role::weight);
    visit("residual", self.residual, Role::input);
    visit("out", self.out, Role::output);
    visit("sum", self.sum, Role::output);
  }
  static void scalars(auto& self, auto&& visit) {
    visit("eps", self.eps);
    visit("weight_offset", self.weight_offset);
  }
};

// Whether x, or residual and sum, are fp32 in a 16-bit model.
inline bool has_wide_residual(const RmsNormParams& params) {
  const DType dtype = params.out.dtype;
  return params.x.dtype != dtype ||
         (params.residual && (params.residual.dtype != dtype || params.sum.dtype != dtype));
}

inline const char* wide_residual_stem(const RmsNormParams& params) {
  return !params.out ? "wide_add" : params.residual ? "wide_add_rmsnorm" : "wide_rmsnorm";
}

inline DType narrowest_dtype(const RmsNormParams& params) {
  for (const TensorView& tensor : {params.out, params.x, params.residual, params.sum}) {
    if (tensor && tensor.dtype != DType::f32) return tensor.dtype;
  }
  return DType::f32;
}

inline void validate(const RmsNormParams& params) {
  const OperandChecks check(RmsNormParams::kName);
  check.leading("x", params.x, params.x.rank == 3 ? 3 : 2);
  TensorView narrow = params.x;
  if (narrow.dtype == DType::f32 && size_of(params.out.dtype) == 2) narrow.dtype = params.out.dtype;
  check.like("out", params.out, narrow);
  check.shaped("weight", params.weight, narrow.dtype, {params.x.width()});
  if (params.residual || params.sum) {
    check.like_or_wide("residual", params.residual, narrow);
    check.like_or_wide("sum", params.sum, narrow);
  }
  check.that(std::isfinite(params.eps) && params.eps >= 0, "eps must be finite and not negative");
}

}  // namespace plumbline
