#pragma once

#include "kernels/cuda/planning.h"

namespace plumbline::cuda {

inline Refusal own_refusal(const LatentAttentionParams& p, ProductPath path) {
  if (path != ProductPath::fused) return "latent attention has no form that is all cuBLASLt's";
  const int64_t copies = p.chosen_form() == LatentForm::expanded ? p.q.shape[0] * p.q.shape[2] : 1;
  if (p.slots() > kMaxCount / copies)
    return "the CUDA kernels take at most 2^29 slots, once expanded";
  return p.expansion ? overlap_refusal({p.expansion}, 0) : std::nullopt;
}

}  // namespace plumbline::cuda
