#pragma once

#include "reference/expected.h"
#include "reference/long_sums.h"

namespace plumbline::reference {

// Of the relative error that the fp32 roundings of a row's sum of squares leave in its factor.
constexpr double reciprocal_rms_variance(double width) { return kNu * (width / 4 + 16); }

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

// On the relative error that a normalised row shares once it is rounded, beyond that of rounding
// the exact `n`. In a row of like values, a factor that is off by `bound` can turn every rounding.
inline double turned_roundings_bound(const Row& n, double bound, const Request& request) {
  if (!request.rounds(Rounding::normalised)) return 0;
  const Format format = request.format();
  if (request.rounds(Rounding::reciprocal_rms)) return format.roundoff;
  const Row sizes = n.abs();
  const auto gained = [&](double factor) {
    return (sizes * factor).unaryExpr([&](double x) { return format.nearest(x) - x; }).sum();
  };
  const double off = bound + 6 * std::sqrt(reciprocal_rms_variance(static_cast<double>(n.size())));
  const double exact = gained(1);
  return std::max(std::abs(gained(1 - off) - exact), std::abs(gained(1 + off) - exact)) /
         std::max(sizes.sum(), kSmallestNormal);
}

}  // namespace plumbline::reference
