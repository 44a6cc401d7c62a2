#pragma once

#include "harness/cases/op_module.h"
#include "harness/judge/diagnosis/variants.h"

namespace plumbline {

// An op's weights, each a stack of matrices, of which a variant needs only those `in_use`.
struct StackedWeights {
  std::vector<std::string_view> codes, scales;  // operands
  SlicesInUse in_use;
};

// What the harness knows of one WeightFormat.
struct FormatModule {
  const WeightFormat* format;
  // Random values with which a matrix keeps its input's size.
  void (*fill)(const TensorView& codes, const TensorView& scales, Random& random);
  std::vector<CauseName> causes;
  void (*try_causes)(Suspect& suspect, const StackedWeights& weights) = nullptr;
};

const FormatModule& module_of(const WeightFormat& format);

// A case names any format but dense as a variant.
std::vector<std::string> with_format_variants(std::vector<std::string> others);
const WeightFormat& weight_format_of(const Case& c);
// As case_tensor, for a weight whose values have this shape.
TensorView case_weight(const Case& c, const WeightFormat& format, const std::vector<int64_t>& shape,
                       TensorView& scales);

}  // namespace plumbline
