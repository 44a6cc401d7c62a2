#pragma once

#include "kernels/api/activation.h"
#include "kernels/cuda/ptx/ptx.cuh"

namespace plumbline::cuda {

// x sigmoid(z). The exponent is never positive, so neither tail overflows or cancels.
PLUMBLINE_DEVICE float times_sigmoid(float x, float z) {
  const float small = expf(-fabsf(z));
  return x * (z < 0 ? small : 1) / (1 + small);
}

PLUMBLINE_DEVICE float activate(Activation activation, float x) {
  switch (activation) {
    case Activation::silu:
      return times_sigmoid(x, x);
    case Activation::gelu_tanh:  // (1 + tanh u) / 2 is sigmoid(2u)
      return times_sigmoid(x, x * (1.5957691216F + 0.0713548163F * x * x));
    case Activation::gelu_erf:
      return 0.5F * x * erfcf(-0.7071067812F * x);
    default:
      return x < 0 ? 0 : x;
  }
}

}  // namespace plumbline::cuda
