#pragma once

#include "kernels/cuda/planning.h"

namespace plumbline::cuda {

inline Refusal own_refusal(const LinearParams& p, ProductPath /*path*/) {
  return overlap_refusal({p.x, p.weight}, 0);
}

}  // namespace plumbline::cuda
