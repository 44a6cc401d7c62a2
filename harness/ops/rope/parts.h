#pragma once

#include "harness/ops/op_kit.h"
#include "harness/ops/rope/rope_frequencies.h"

namespace plumbline {

inline constexpr const char* kRopeSizes =
    "batch=2,3 tokens=5,1,18 heads/kv_heads=6/2,4/4,5/1 head_dim=64,32,96,128,192";
inline constexpr const char* kRopeScalings = "linear llama3 yarn";

std::vector<AxisSpec> rope_axes(std::vector<std::string> variants);
// Llama 3's theta, with a scaling.
RopeSettings case_rope(RopeScaling scaling, int64_t pairs);

// One more than the largest position.
inline int64_t longest_length(const RopeParams& op) {
  return static_cast<int64_t>(reference::load_all(op.positions).maxCoeff()) + 1;
}

void try_rope_causes(Suspect& suspect, const RopeParams& op);
SpecimenSet rope_specimens();

}  // namespace plumbline
