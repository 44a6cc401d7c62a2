#pragma once

#include "kernels/cpu/attention/rows.h"

namespace plumbline::cpu {

Plan plan_absorbed(const Machine& machine, const LatentAttentionParams& params);
Plan plan_expanded(const Machine& machine, const LatentAttentionParams& params);

inline int64_t floats_for(int64_t bytes) { return ceil_div(bytes, sizeof(float)); }

// The plan of a kernel that runs the attention `inner` among steps of its own.
Plan around(const Plan& inner, const std::string& prefix, Rounding rounding, const auto& kernel) {
  return {prefix + inner.name, inner.rounding | rounding, kernel.workspace_bytes(),
          inner.batch_invariant, kernel};
}

}  // namespace plumbline::cpu
