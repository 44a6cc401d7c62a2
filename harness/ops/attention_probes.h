#pragma once

#include <string>
#include <string_view>
#include <vector>

#include "harness/base/random.h"
#include "kernels/api/op.h"

namespace plumbline {

// The probe that fills the slots which no sequence owns with NaN.
inline constexpr std::string_view kNanUnused = "nan_unused";

// Inputs built so that one kind of fault moves the output far more than rounding can.
std::vector<std::string> attention_probe_names();

// Fills q, k and v with a probe, or with `random` values. The lengths must be filled already.
void fill_attention_input(std::string_view name, const AttentionParams& op, Random& random);

}  // namespace plumbline
