#pragma once

// One kernel serves both ops that take a wide residual: an add is the fused norm with no `out`.

#include "kernels/api/op.h"

namespace plumbline {

inline RmsNormParams as_sum_alone(const AddParams& add) {
  return {.x = add.b, .residual = add.a, .sum = add.out};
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

}  // namespace plumbline
