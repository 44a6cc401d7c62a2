#pragma once

// What the workloads' axes, layouts and inputs are made with.

#include <span>

#include "harness/cases/workload_spec.h"

namespace plumbline {

// The probe that fills the slots which no sequence owns with NaN.
inline constexpr std::string_view kNanUnused = "nan_unused";
// CaseGroup::sizes for an op over rows.
inline constexpr const char* kRowSizes = "tokens=9,2,67 hidden=200,64,96,384";

// One of the axes that workloads share, by its name, or one of a workload's own.
struct SizeAxis : AxisSpec {
  SizeAxis(const char* shared);
  SizeAxis(AxisSpec own) : AxisSpec(std::move(own)) {}
};

// dtype, then `sizes`, then variant (`plain` and `variants`) and input (`random` and `probes`).
std::vector<AxisSpec> axes_of(const std::vector<SizeAxis>& sizes, std::vector<std::string> variants,
                              std::vector<std::string> probes);

// A dense tensor of the case's dtype or, in the `strided` variant, one cut from a wider buffer.
// The buffer's rows are `gap` elements longer, so operands with different gaps differ in stride.
TensorView case_tensor(const Case& c, const std::vector<int64_t>& shape, int64_t gap = 8);

// [tokens, hidden]
TensorView case_rows(const Case& c, int64_t gap = 8);
// A tensor of the residual stream, which one variant makes fp32.
TensorView stream_tensor(const Case& c, TensorView tensor);

// The probes of the ops over rows, each a way of reshaping a row of unit noise.
void fill_rows(const Case& c, const TensorView& tensor, Random& random);
// Multiplies a few fixed channels, as trained models do.
void add_outliers(std::span<float> values, float factor);

// A backward op takes its shapes, variants and probes from the forward workload.
template <class Params>
Params forward_layout(const Case& c) {
  return std::get<Params>(workload_spec(Params::kName).layout(c));
}
// Absent if `model` is.
TensorView shaped_like(const Case& c, const TensorView& model, int64_t gap);
// The gradient that arrives at the op. Long sums of one sign are the ones that drift.
void fill_incoming(const Case& c, const TensorView& dout, Random& random);
// What the reference holds of a gradient with rows of its own: a share for each of some 40 tokens.
double own_rows_bytes(const Op& op, const TensorView& gradient);

}  // namespace plumbline
