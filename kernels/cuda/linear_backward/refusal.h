#pragma once

#include "kernels/cuda/planning.h"

namespace plumbline::cuda {

inline Refusal own_refusal(const LinearBackwardParams& p, ProductPath /*path*/) {
  return overlap_refusal({p.x, p.weight, p.dout}, 0);
}

}  // namespace plumbline::cuda
