#pragma once

#include "kernels/cuda/gated_delta/args.h"
#include "kernels/cuda/planning.h"

namespace plumbline::cuda {

inline Refusal own_refusal(const GatedDeltaParams& p, ProductPath) {
  if (p.q.width() <= RecurrentDelta::kMaxKeyDim) return std::nullopt;
  return "the CUDA kernels take keys of at most 256 channels";
}

}  // namespace plumbline::cuda
