#include "harness/judge/verdict.h"

#include <fmt/format.h>

#include <algorithm>
#include <cmath>

#include "harness/base/text.h"

namespace plumbline {
namespace {

using reference::Expected;
using reference::kInfinity;
using reference::Matrix;
using reference::square;

constexpr double kDeviations = 6;
// Far below any dtype's range. The square of a smaller value's weight can underflow, and with it
// the bias test's allowance.
constexpr double kLeastSignal = 1e-60;

// `size` may be `expected` for free, and `allowance` more.
double share_of_limit(double size, double expected, double allowance) {
  if (size <= expected) return 0;
  if (size <= expected + allowance) return (size - expected) / allowance;
  const double times = size / (expected + allowance);
  return std::isnan(times) ? kInfinity : times;
}

double element_allowance(const Expected& expected, int64_t row, int64_t channel) {
  return expected.bound(row, channel) + kDeviations * std::sqrt(expected.variance(row, channel));
}

void raise_to(Verdict& verdict, double error_over_budget, const char* test, const char* scope) {
  if (error_over_budget <= verdict.error_over_budget) return;
  verdict.error_over_budget = error_over_budget;
  verdict.test = std::string(test) + scope;
}

}  // namespace

double element_over_budget(const Expected& expected, int64_t row, int64_t channel, double actual) {
  const double r = expected.value(row, channel);
  if (!std::isfinite(actual) || !std::isfinite(r)) return actual == r ? 0 : kInfinity;
  return share_of_limit(std::abs(actual - r), expected.grid.ulp(actual) / 2,
                        element_allowance(expected, row, channel));
}

void Judge::Sums::add(const Sums& other) {
  count += other.count;
  squares += other.squares;
  dependence = std::max(dependence, other.dependence);
  bias += other.bias;
  lowered_bias += other.lowered_bias;
  raised_bias += other.raised_bias;
  emulated_bias += other.emulated_bias;
  bias_bound += other.bias_bound;
  bias_variance += other.bias_variance;
}

void Judge::Sums::test(const char* scope, Verdict& verdict) const {
  if (count == 0) return;
  raise_to(
      verdict,
      share_of_limit(std::sqrt(squares / count), 1, kDeviations * std::sqrt(dependence / count)),
      "RMS of ", scope);
  const auto [low, high] = std::minmax({0.0, lowered_bias, raised_bias, emulated_bias});
  raise_to(verdict,
           share_of_limit(std::max(low - bias, bias - high), 0,
                          bias_bound + kDeviations * std::sqrt(bias_variance)),
           "bias of ", scope);
}

Judge::Sums Judge::add_row(const Expected& expected, const Matrix& actual, int64_t row,
                           int64_t token) {
  Sums sums{.bias_variance = expected.shared_variance(row)};
  for (int64_t i = 0; i < actual.cols(); ++i) {
    const double y = actual(row, i);
    const double r = expected.value(row, i);
    const double share = element_over_budget(expected, row, i, y);
    if (share > worst_element_) {
      worst_element_ = share;
      verdict_.worst = {token, row % expected.heads,
                        i,     y,
                        r,     expected.grid.ulp(r) / 2 + element_allowance(expected, row, i)};
    }
    if (!std::isfinite(y) || !std::isfinite(r)) {
      verdict_.non_finite += y != r ? 1 : 0;
      continue;
    }
    const double b = expected.bound(row, i);
    const double w = std::abs(r) > kLeastSignal ? expected.weight(row, i) : 0;
    const double spread = expected.spread(row, i);
    sums.count += 1;
    sums.squares += square(std::max(std::abs(y - r) - b, 0.0)) / spread;
    sums.dependence += expected.shared(row, i) / spread;
    sums.bias += w * (y - r);
    const double move = std::copysign(b + kDeviations * std::sqrt(expected.shared(row, i)), r);
    sums.lowered_bias += w * (expected.grid.round(r - move) - (r - move));
    sums.raised_bias += w * (expected.grid.round(r + move) - (r + move));
    if (expected.emulated.size() > 0)
      sums.emulated_bias += w * (expected.grid.round(expected.emulated(row, i)) - r);
    sums.bias_bound += std::abs(w) * (b + expected.slope_floor * std::abs(r));
    sums.bias_variance += square(w) * (spread - expected.shared(row, i));
  }
  verdict_.elements += actual.cols();
  return sums;
}

void Judge::add(const Expected& expected, const Matrix& actual, int64_t index, int64_t token,
                double repeats) {
  if (expected.scores.size() > 0) {
    const Verdict row = judge_choices(expected, index, actual.row(index), token);
    const int64_t elements = verdict_.elements + row.elements;
    if (row.error_over_budget > verdict_.error_over_budget) verdict_ = row;
    verdict_.elements = elements;
    return;
  }
  heads_.resize(expected.heads);
  for (int64_t head = 0; head < expected.heads; ++head) {
    Sums row = add_row(expected, actual, index * expected.heads + head, token);
    row.test("a row", verdict_);
    row.dependence *= repeats;
    row.bias_variance *= repeats;
    heads_[head].add(row);
  }
}

void Judge::add(const Judge& other) {
  heads_.resize(std::max(heads_.size(), other.heads_.size()));
  for (size_t head = 0; head < other.heads_.size(); ++head) heads_[head].add(other.heads_[head]);
  raise_to(verdict_, other.verdict_.error_over_budget, other.verdict_.test.c_str(), "");
  if (other.worst_element_ > worst_element_) {
    worst_element_ = other.worst_element_;
    verdict_.worst = other.verdict_.worst;
  }
  verdict_.elements += other.verdict_.elements;
  verdict_.non_finite += other.verdict_.non_finite;
}

Verdict Judge::verdict() const {
  Verdict verdict = verdict_;
  Sums tensor;
  for (const Sums& head : heads_) {
    if (heads_.size() > 1) head.test("a head", verdict);
    tensor.add(head);
  }
  tensor.test("the tensor", verdict);
  raise_to(verdict, worst_element_, verdict.non_finite > 0 ? "non-finite" : "element", "");
  return verdict;
}

Verdict judge(const Expected& expected, const Matrix& actual, const reference::Indices& tokens) {
  Judge judge;
  const reference::Indices own = expected.tokens(tokens);
  for (int64_t i = 0; i < std::ssize(own); ++i) judge.add(expected, actual, i, own[i]);
  return judge.verdict();
}

std::string describe(const Verdict& verdict) {
  const WorstElement& worst = verdict.worst;
  const std::string summary =
      verdict.non_finite > 0
          ? fmt::format("{} of {} elements are not finite", verdict.non_finite, verdict.elements)
          : fmt::format("error is {:.3g} times its budget ({})",
                        without_nan_sign(verdict.error_over_budget), verdict.test);
  return fmt::format(
      "{}; worst at token {}, head {}, channel {}: {:.8g}, expected {:.8g} +- {:.2g}", summary,
      worst.token, worst.head, worst.channel, without_nan_sign(worst.actual),
      without_nan_sign(worst.expected), without_nan_sign(worst.allowed));
}

}  // namespace plumbline
