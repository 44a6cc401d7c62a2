#pragma once

// What the budgets of long fp32 sums share.

#include <algorithm>

#include "reference/matrix.h"
#include "reference/number.h"

namespace plumbline::reference {

// What a sum can lose of a term that is too small to move it by more than a few steps.
inline double lost_part(double term, double step) {
  return term < 8 * step ? std::min(term, step) : 0;
}

// How far an fp32 sum of these terms drifts if they all round the same way, as tiny or equal ones
// do: the worst over the accumulator's last three binades.
inline double coherent_sum_error(const Row& terms) {
  double worst = 0;
  const double last_gap = Format::of(DType::f32).ulp(terms.sum());
  for (const double gap : {last_gap, last_gap / 2, last_gap / 4}) {
    worst = std::max(worst, std::abs(((terms / gap).rint() * gap - terms).sum()));
  }
  return worst;
}

}  // namespace plumbline::reference
