#pragma once

#include "reference/expected.h"
#include "reference/long_sums.h"

namespace plumbline::reference {

// On the relative error of 1 / sqrt(total / N), where `total` is N * eps plus the sum of `squares`.
// Rows of like size round it alike, so its roundings are bounded, not averaged.
inline double reciprocal_rms_bound(const Row& squares, double total, const Request& request) {
  total = std::max(total, kSmallestNormal);
  const double drift = coherent_sum_error(squares) / (2 * total);
  if (!request.rounds(Rounding::reciprocal_rms)) return drift;
  const auto half_gap = [&](double x) { return request.format().ulp(x) / (2 * x); };
  const double mean = total / static_cast<double>(squares.size());
  // The mean square is rounded before and after eps is added, and the root halves both errors.
  return drift + half_gap(mean) + half_gap(1 / std::sqrt(mean));
}

}  // namespace plumbline::reference
