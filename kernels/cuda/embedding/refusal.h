#pragma once

#include "kernels/cuda/linear/quantised_args.h"
#include "kernels/cuda/planning.h"

namespace plumbline::cuda {

inline Refusal own_refusal(const EmbeddingParams& p, ProductPath /*path*/) {
  return p.matrix().is_dense() ? std::nullopt : quantised_refusal(p.matrix());
}

}  // namespace plumbline::cuda
