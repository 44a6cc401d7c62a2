#include "reference/attention/softmax_budget.h"

#include <algorithm>

#include "reference/attention/rounded_cache.h"
#include "reference/long_sums.h"

namespace plumbline::reference {
namespace {

double softcap_slope(const AttentionParams& op, double scaled) {
  return op.softcap > 0 ? 1 - square(std::tanh(scaled / op.softcap)) : 1;
}

Format format_of_probabilities(const Request& request) {
  const Format own =
      Format::of(request.rounds(Rounding::probabilities) ? request.dtype : DType::f32);
  if (!request.rounds(Rounding::probabilities_like_values)) return own;
  const Quantiser* values = CacheTypes(request.rounding).values;
  if (values == nullptr || size_of(values->codes) != 2) return own;
  const Format held = Format::of(values->codes);
  return held.roundoff > own.roundoff ? held : own;
}

// Equal numbers round alike, so their errors add up instead of cancelling. For each key: how many
// others have a value within `reach` of its own. `order` sorts the values.
Row neighbours(const Row& values, const Indices& order, auto&& reach) {
  Row counts = Row::Zero(values.size());
  size_t low = 0;
  size_t high = 0;
  for (const int64_t key : order) {
    const double distance = reach(values(key));
    while (values(order[low]) < values(key) - distance) ++low;
    while (high < order.size() && values(order[high]) <= values(key) + distance) ++high;
    counts(key) = static_cast<double>(high - low - 1);
  }
  return counts;
}

// How far rounding each logit less `top` moves their weighted mean.
double shared_shift_error(const SoftmaxRow& row, double top, const Format& format) {
  double moved = 0;
  for (int64_t j = 0; j < row.logit.size(); ++j) {
    const double shifted = row.logit(j) - top;
    if (row.probability(j) > 0) moved += row.probability(j) * (format.nearest(shifted) - shifted);
  }
  return std::abs(moved) / std::max(row.probability.sum(), kSmallestNormal);
}

}  // namespace

double logit_variance(const AttentionParams& op, const Request& request, double scaled,
                      double logit, double top_logit, double squared_terms, double input_variance) {
  const Format format = request.format();
  const double cap = op.softcap;
  const double dot_roundings = static_cast<double>(op.q.width()) *
                               (request.rounds(Rounding::truncating_accumulator) ? 4 : 1);
  double before_cap = kNu * dot_roundings * (square(scaled) + squared_terms) + input_variance;
  double after_cap = kNu * (4 * square(logit) + 4 * square(top_logit) + 16 * (1 + square(cap)));
  if (request.rounds(Rounding::scaled_query))
    before_cap += square(format.roundoff) / 3 * squared_terms;
  if (request.uses_tf32()) before_cap += 2 * square(kTf32Step) / 3 * squared_terms;
  if (request.rounds(Rounding::scores)) {
    before_cap += square(op.scale) * format.rounding_variance(scaled / op.scale) +
                  format.rounding_variance(scaled);
    if (cap > 0) {
      const double tanh = std::tanh(scaled / cap);
      before_cap += square(cap) * format.rounding_variance(scaled / cap);
      after_cap +=
          square(cap) * format.rounding_variance(tanh) + format.rounding_variance(cap * tanh);
    }
    if (op.mask && is_float(op.mask.dtype)) after_cap += format.rounding_variance(logit);
    if (op.alibi_slopes)
      after_cap += format.rounding_variance(logit) + format.rounding_variance(logit - scaled);
  }
  if (request.rounds(Rounding::softmax_steps))
    after_cap += format.rounding_variance(logit - top_logit);
  return square(softcap_slope(op, scaled)) * before_cap + after_cap;
}

ScaleError scale_error(const AttentionParams& op, const Request& request) {
  ScaleError error{.bound = 4 * kU};
  if (request.rounds(Rounding::scaled_query))
    error.variance += square(request.format().roundoff) / 3;
  if (request.uses_tf32()) error.bound += 2 * kTf32Step;
  if (request.rounds(Rounding::truncating_accumulator))
    error.bound += kU * static_cast<double>(op.q.width());
  return error;
}

SoftmaxBudget softmax_budget(const AttentionParams& op, const Request& request,
                             const SoftmaxRow& row, const Row& squared_terms,
                             const Row& input_variance) {
  const Row zeros = Row::Zero(row.logit.size());
  SoftmaxBudget budget{zeros, zeros, zeros, zeros};
  Indices keys;
  for (int64_t j = 0; j < row.logit.size(); ++j) {
    if (row.logit(j) > -kInfinity) keys.push_back(j);
  }
  if (std::isfinite(row.log_sum_exp)) budget.lse_variance = 16 * kNu * square(row.log_sum_exp);
  if (keys.empty()) return budget;
  budget.keys = static_cast<double>(keys.size());

  const Format format = request.format();
  const Format held = format_of_probabilities(request);
  const double roundoff = request.uses_tf32() ? 2 * kTf32Step : held.roundoff;
  const double underflow = std::max(held.smallest_gap / 2, kSmallestNormal);

  Row ties = zeros;
  Row near_ties = zeros;
  Row rounded_ties = zeros;
  if (request.detail == Detail::budget) {
    std::ranges::sort(keys, [&](int64_t a, int64_t b) { return row.logit(a) < row.logit(b); });
    const double others = std::max(budget.keys - 1, 1.0);
    ties = neighbours(row.logit, keys, [](double) { return 0.0; });
    near_ties = neighbours(row.logit, keys, [&](double) { return 2 * roundoff; }) / others;
    if (request.rounds(Rounding::scores)) {
      rounded_ties = neighbours(row.logit, keys, [&](double s) { return format.ulp(s); });
    }
    budget.coherent_terms =
        neighbours(row.probability, keys, [](double) { return 2 * kU; }).sum() / others;
  }

  int64_t top = 0;
  const double top_logit = std::max(row.logit.maxCoeff(&top), row.sink);
  const auto variance_of = [&](int64_t j) {
    return logit_variance(op, request, row.scaled(j), row.logit(j), top_logit, squared_terms(j),
                          input_variance(j));
  };
  const double top_variance = variance_of(top);
  double stagnation = 0;
  for (const int64_t j : keys) {
    const double p = row.probability(j);
    const double variance = variance_of(j);
    // exp is not linear over a large score error: use its slope across three deviations.
    const double reach = 3 * std::sqrt(variance + top_variance);
    const double swollen =
        std::min(1.0, reach < 30 ? p * std::expm1(reach) / reach
                                 : std::exp(row.logit(j) - row.log_sum_exp + reach) / reach);
    const double rounding =
        std::min(square(swollen), square(std::max(roundoff * swollen, underflow)) / 3);
    budget.score_variance(j) = (1 + ties(j)) * variance * square(swollen);
    budget.probability_variance(j) = (1 + ties(j)) * rounding;
    // The denominator may be the sum of the rounded probabilities.
    budget.relative_variance += (1 + std::max(ties(j), rounded_ties(j))) * rounding;
    const double curvature = std::min(variance, 1.0) * swollen * (1 - p) / 2;
    budget.value_bound(j) = lost_part(p, underflow) + roundoff * p * near_ties(j) + curvature;
    budget.scale_slope(j) = p * row.scaled(j) * softcap_slope(op, row.scaled(j));
    stagnation += lost_part(p, kU);
  }

  const double mean_score = budget.scale_slope.sum();
  const ScaleError scale = scale_error(op, request);
  budget.scale_slope -= mean_score * row.probability;
  budget.relative_bound = budget.value_bound.sum() + stagnation;
  budget.value_bound += stagnation * row.probability;
  budget.relative_variance += kNu * (budget.keys + 8);
  if (request.rounds(Rounding::softmax_steps)) {
    budget.relative_variance += square(format.roundoff) / 3;
    if (row.sink_probability > 0) {
      budget.relative_variance +=
          square(row.sink_probability) * format.rounding_variance(row.sink - top_logit);
      // Scores far below a sink are rounded on its coarse grid, and may all go the same way.
      budget.relative_bound += row.sink_probability * shared_shift_error(row, top_logit, format);
    }
  }
  // A sink that joins the scores is rounded with them, alike in every row.
  if (request.rounds(Rounding::scores) && row.sink_probability > 0)
    budget.relative_bound += row.sink_probability * std::abs(format.nearest(row.sink) - row.sink);
  budget.lse_variance +=
      budget.score_variance.sum() + budget.relative_variance + scale.variance * square(mean_score);
  budget.lse_bound =
      budget.relative_bound + kU * (budget.coherent_terms + 8) + scale.bound * std::abs(mean_score);
  // The sink is a key whose value is zero.
  budget.relative_variance +=
      square(row.sink_probability) * (top_variance + 4 * kNu * square(row.log_sum_exp));
  return budget;
}

}  // namespace plumbline::reference
