#pragma once

#include "kernels/cuda/attention/plan.h"

namespace plumbline::cuda {

inline Refusal own_refusal(const AttentionParams& p, ProductPath path) {
  if (path != ProductPath::fused && needs_general_form(p))
    return "attention by cuBLASLt takes no page table, q_lens, ALiBi or quantised cache";
  if (path != ProductPath::fused && p.v.width() != p.k.width())
    return "attention by cuBLASLt takes K and V of one head size";
  if (p.slots() > kMaxCount) return "the CUDA kernels take at most 2^29 slots";
  if (path == ProductPath::cublaslt_expanded &&
      p.k.shape[0] * p.k.shape[1] > kMaxCount / p.q.shape[2])
    return "the expanded cache would have more than 2^29 rows";
  return path == ProductPath::cublaslt ? overlap_refusal({p.k, p.v}, 1) : std::nullopt;
}

}  // namespace plumbline::cuda
