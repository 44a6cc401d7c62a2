#pragma once

// Wrong ways to decode a quantised weight, in any format.

#include "harness/ops/op_kit.h"

namespace plumbline {

// A weight as its terms: each value is scale * level + offset.
struct SplitWeight {
  using Terms = Eigen::Array<float, Eigen::Dynamic, Eigen::Dynamic, Eigen::RowMajor>;

  explicit SplitWeight(const Weight& weight);

  // Each gives the values that a kernel would get, were it to take
  // the level of column k from column source(k),
  Terms with_levels_from(const std::function<int64_t(int64_t k)>& source) const;
  // the scale and offset of a row's group from another,
  using Place = std::pair<int64_t, int64_t>;
  Terms with_scales_from(const std::function<Place(int64_t row, int64_t k)>& source) const;

  Terms levels, scales, offsets;
  int64_t group = 1;       // the most neighbouring columns that always share a scale
  int64_t group_rows = 1;  // and rows
};

// Gives the op these values as a dense weight.
void set_values(LinearParams& op, const SplitWeight::Terms& values, HostTensors& storage);

}  // namespace plumbline
