#pragma once

#include "kernels/cuda/planning.h"

namespace plumbline::cuda {

inline Refusal own_refusal(const TopKParams& p, ProductPath) {
  return p.groups > 32 ? Refusal("the CUDA kernel takes at most 32 groups") : std::nullopt;
}

}  // namespace plumbline::cuda
