#pragma once

#include "kernels/cuda/linear/quantised_args.h"
#include "kernels/cuda/planning.h"

namespace plumbline::cuda {

inline Refusal own_refusal(const LinearParams& p, ProductPath /*path*/) {
  const Weight weight = p.matrix();
  if (!weight.is_dense()) {
    if (ceil_div(p.x.rows(), 4) * ceil_div(weight.rows, 4) > kMaxCount)
      return "the CUDA kernels take at most 2^33 results of a quantised product";
    if (!all_wide({p.x}))
      return "the CUDA kernels need a quantised product's input aligned to 16 bytes";
    return quantised_refusal(weight);
  }
  return overlap_refusal({p.x, p.weight}, 0);
}

}  // namespace plumbline::cuda
