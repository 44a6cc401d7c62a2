#pragma once

#include <cstdint>
#include <string>
#include <vector>

#include "harness/base/random.h"
#include "harness/cases/case.h"
#include "kernels/api/op.h"

namespace plumbline {

// How one workload's cases become an op with inputs.
struct OpCases {
  WorkloadSpec spec;
  // Shapes, strides and scalars. Throws InputError for axes that contradict each other.
  Op (*layout)(const Case& c) = nullptr;
  // Null for a workload of several ops, whose `layout` is its attention's.
  void (*fill)(const Case& c, const Op& op, Random& random) = nullptr;
  // The inputs that get new values from one timed call to the next: enough to change every output,
  // and none that another input was derived from. If empty, all inputs of floats.
  std::vector<std::string_view> varied;
};

OpCases attention_cases();
OpCases attention_backward_cases();
OpCases rope_backward_cases();
OpCases rmsnorm_backward_cases();
OpCases linear_backward_cases();
OpCases gated_activation_backward_cases();
OpCases decoder_layer_cases();
OpCases rope_cases();
OpCases rmsnorm_cases();
OpCases linear_cases();
OpCases gated_activation_cases();
OpCases add_cases();
OpCases scale_cases();
OpCases all_reduce_cases();
OpCases embedding_cases();
OpCases top_k_cases();
OpCases route_weights_cases();
OpCases experts_cases();

const OpCases& op_cases(std::string_view workload);

// The axes that workloads share, by name.
AxisSpec size_axis(std::string_view name);
// dtype, then `sizes`, then variant (`plain` and `variants`) and input (`random` and `probes`).
std::vector<AxisSpec> axes_of(const std::vector<std::string_view>& sizes,
                              std::vector<std::string> variants, std::vector<std::string> probes);

// A dense tensor of the case's dtype or, in the `strided` variant, one cut from a wider buffer.
// The buffer's rows are `gap` elements longer, so operands with different gaps differ in stride.
TensorView case_tensor(const Case& c, const std::vector<int64_t>& shape, int64_t gap = 8);

// As fill_matrix, for experts' matrices that are dense or, with `scales`, MXFP4.
void fill_expert_matrices(const TensorView& matrices, const TensorView& scales, Random& random);

// Multiplies a few fixed channels, as trained models do.
void add_outliers(std::span<float> values, float factor);

}  // namespace plumbline
