#include "harness/judge/verdict.h"

#include <fmt/format.h>

#include <algorithm>
#include <cmath>

#include "harness/base/text.h"
#include "reference/vector_loops.h"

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
inline double share_of_limit(double size, double expected, double allowance) {
  const bool within = size <= expected + allowance;
  const double share =
      (within ? size - expected : size) / (within ? allowance : expected + allowance);
  return size <= expected ? 0 : share < kInfinity ? share : kInfinity;
}

inline double element_share(const reference::Grid& grid, double y, double r, double allowance) {
  const double share = share_of_limit(std::abs(y - r), grid.ulp(y) / 2, allowance);
  return y == r ? 0 : std::abs(y - r) < kInfinity ? share : kInfinity;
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
  return element_share(expected.grid, actual, expected.value(row, channel),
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

PLUMBLINE_VECTOR_LOOPS Judge::Sums Judge::sums_of(const Expected& expected, int64_t row,
                                                  const double* actual, double* shares) {
  const reference::Grid grid = expected.grid;
  const double slope_floor = expected.slope_floor;
  const int64_t width = expected.value.cols();
  const double* value = &expected.value(row, 0);
  const double* variance = &expected.variance(row, 0);
  const double* shared = &expected.shared(row, 0);
  const double* bound = &expected.bound(row, 0);
  const double* spread = &expected.spread(row, 0);
  const double* weight = &expected.weight(row, 0);
  const bool emulates = expected.emulated.size() > 0;
  const double* emulated = emulates ? &expected.emulated(row, 0) : value;
  double count = 0, squares = 0, dependence = 0, bias = 0, lowered = 0, raised = 0;
  double emulated_bias = 0, bias_bound = 0, bias_variance = 0;
#pragma omp simd reduction(+ : count, squares, dependence, bias, lowered, raised, emulated_bias, bias_bound, bias_variance)
  for (int64_t i = 0; i < width; ++i) {
    const double y = actual[i];
    const double r = value[i];
    const double b = bound[i];
    shares[i] = element_share(grid, y, r, b + kDeviations * std::sqrt(variance[i]));
    const auto if_finite = [&](double term) { return std::abs(y - r) < kInfinity ? term : 0; };
    const double own_weight = weight[i];
    const double w = std::abs(r) > kLeastSignal ? own_weight : 0;
    const double move = std::copysign(b + kDeviations * std::sqrt(shared[i]), r);
    count += if_finite(1);
    squares += if_finite(square(reference::greater(std::abs(y - r) - b, 0)) / spread[i]);
    dependence += if_finite(shared[i] / spread[i]);
    bias += if_finite(w * (y - r));
    lowered += if_finite(w * (grid.round(r - move) - (r - move)));
    raised += if_finite(w * (grid.round(r + move) - (r + move)));
    emulated_bias += if_finite(w * (grid.round(emulated[i]) - r));
    bias_bound += if_finite(std::abs(w) * (b + slope_floor * std::abs(r)));
    bias_variance += if_finite(square(w) * (spread[i] - shared[i]));
  }
  return {count,
          squares,
          1 + dependence,
          bias,
          lowered,
          raised,
          emulates ? emulated_bias : 0,
          bias_bound,
          expected.shared_variance(row) + bias_variance};
}

Judge::Sums Judge::add_row(const Expected& expected, const Matrix& actual, int64_t row,
                           int64_t token) {
  reference::Row shares(actual.cols());
  const Sums sums = sums_of(expected, row, &actual(row, 0), shares.data());
  if (const double share = shares.maxCoeff(); share > worst_element_) {
    const int64_t i = std::find(shares.begin(), shares.end(), share) - shares.begin();
    const double r = expected.value(row, i);
    worst_element_ = share;
    verdict_.worst = {token, row % expected.heads,
                      i,     actual(row, i),
                      r,     expected.grid.ulp(r) / 2 + element_allowance(expected, row, i)};
  }
  if (sums.count < static_cast<double>(actual.cols())) {
    const auto y = actual.row(row);
    const auto r = expected.value.row(row);
    verdict_.non_finite += (y != r && !(y.isFinite() && r.isFinite())).count();
  }
  verdict_.elements += actual.cols();
  return sums;
}

void Judge::add(const Expected& expected, const Matrix& actual, int64_t index, int64_t token,
                double repeats) {
  if (expected.scores.size() > 0) {
    Judge row;
    row.verdict_ = judge_choices(expected, index, actual.row(index), token);
    return add(row);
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
  // Choices have no elements, and their worst goes with the verdict.
  if (other.heads_.empty() && other.verdict_.error_over_budget > verdict_.error_over_budget) {
    const int64_t elements = verdict_.elements;
    verdict_ = other.verdict_;
    verdict_.elements += elements;
    return;
  }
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
