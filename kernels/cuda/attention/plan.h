#pragma once

#include "kernels/cuda/attention/args.h"
#include "kernels/cuda/planning.h"

namespace plumbline::cuda {

AttentionArgs attention_args(const AttentionParams& params);

inline bool needs_general_form(const AttentionParams& params) {
  return params.page_table || params.k_scales || params.q_lens || params.alibi_slopes;
}

// Why the decode and flash kernels cannot run this attention, which leaves it to the vanilla one.
std::optional<std::string> flash_refusal(const AttentionParams& params, const Chip& chip);

Plan plan_gemm_attention(Runtime& runtime, const AttentionParams& params, bool expanded);

}  // namespace plumbline::cuda
