#include "harness/verify/span_judge.h"

#include <algorithm>
#include <cmath>
#include <functional>

namespace plumbline {
namespace {

// Multiples of the emulations' error. Few rows estimate it poorly, and get the wider limit.
constexpr double kSpanRowLimit = 6;
constexpr double kSpanTensorLimit = 4;
constexpr int64_t kRowsForTensorLimit = 4;
// A multiple of the worst whole run, whose noise is itself above an engine's.
constexpr double kQuartileLimit = 1.25;

// Where one huge channel is the whole row, its error is a single draw, and a few emulations can all
// come out small by chance. A verdict above this share is therefore confirmed with more of them.
constexpr double kCloseShare = 0.6;
constexpr double kMostEmulations = 32;

// A ratio that an honest row of one channel reaches once in a million times, after n emulations:
// Student's t, from the normal quantile z by z^2 = (n - 1/2) ln(1 + t^2 / n).
double unmistakable_ratio(double n) {
  constexpr double kOneInAMillion = 4.9;
  return std::sqrt(n * std::expm1(reference::square(kOneInAMillion) / (n - 0.5)));
}

double first_quartile(std::vector<double> values) {
  const auto quartile = values.begin() + (std::ssize(values) - 1) / 4;
  std::ranges::nth_element(values, quartile);
  return *quartile;
}

}  // namespace

void SpanJudge::JudgedRow::add_emulations(const std::vector<reference::Matrix>& members,
                                          int64_t index) {
  for (size_t member = 1; member < members.size(); ++member) {
    emulated_errors += (members[member].row(index) - members[0].row(index)).square().sum();
    ++emulations;
  }
}

double SpanJudge::JudgedRow::noise() const {
  return storage_noise + emulated_errors / std::max(emulations, 1.0);
}

double SpanJudge::JudgedRow::ratio() const {
  const double ratio = std::sqrt(error / std::max(noise(), least_noise));
  return std::isnan(ratio) ? reference::kInfinity : ratio;
}

double SpanJudge::JudgedRow::element_limit() const {
  return kSpanRowLimit * std::sqrt(std::max(noise(), least_noise) / static_cast<double>(width));
}

void SpanJudge::add(const std::vector<reference::Matrix>& members, int64_t index,
                    const reference::Row& actual, int64_t token) {
  const reference::Row truth = members[0].row(index);
  const reference::Row errors =
      actual.isFinite().select((actual - truth).abs(), reference::kInfinity);
  int64_t channel = 0;
  errors.maxCoeff(&channel);
  const double size = truth.square().sum();
  rows_
      .emplace_back(JudgedRow{
          .error = errors.square().sum(),
          .size = size,
          // That of rounding the row once, at the bottom of a binade.
          .least_noise = reference::square(0.75 * compute_.roundoff) * size,
          .storage_noise =
              reference::kSmallestNormal +
              truth.unaryExpr([&](double r) { return storage_.rounding_variance(r); }).sum(),
          .width = truth.size(),
          .worst = {token, 0, channel, actual(channel), truth(channel)}})
      .add_emulations(members, index);
  non_finite_ += (!actual.isFinite()).count();
}

void SpanJudge::add_emulations(const std::vector<reference::Matrix>& members, int64_t index,
                               int64_t token) {
  std::ranges::lower_bound(rows_, token, {}, [](const JudgedRow& row) {
    return row.worst.token;
  })->add_emulations(members, index);
}

Verdict SpanJudge::verdict() const {
  Verdict verdict;
  verdict.non_finite = non_finite_;
  double squared_ratios = 0;
  for (const JudgedRow& row : rows_) {
    verdict.elements += row.width;
    squared_ratios += reference::square(row.ratio());
    if (row.ratio() / kSpanRowLimit <= verdict.error_over_budget) continue;
    verdict.error_over_budget = row.ratio() / kSpanRowLimit;
    verdict.test = "span, L2 of a row";
    verdict.worst = row.worst;
    verdict.worst.allowed = row.element_limit();
  }
  if (std::ssize(rows_) < kRowsForTensorLimit) return verdict;
  for (const auto& [share, test] :
       {std::pair(std::sqrt(squared_ratios / static_cast<double>(rows_.size())) / kSpanTensorLimit,
                  "span, L2 of the tensor"),
        std::pair(quartile_share(), "span, L2 of the best rows")}) {
    if (share <= verdict.error_over_budget) continue;
    verdict.error_over_budget = share;
    verdict.test = test;
  }
  return verdict;
}

double SpanJudge::quartile_error() const {
  std::vector<double> errors;
  errors.reserve(rows_.size());
  for (const JudgedRow& row : rows_)
    errors.push_back(std::sqrt(row.error / (row.size + reference::kSmallestNormal)));
  return first_quartile(std::move(errors));
}

double SpanJudge::quartile_share() const {
  if (worst_emulated_quartile_ == 0) return 0;
  return quartile_error() /
         std::max(kQuartileLimit * worst_emulated_quartile_, least_quartile_limit());
}

bool SpanJudge::wants_whole_runs() const {
  if (std::ssize(rows_) < kRowsForTensorLimit || quartile_error() <= least_quartile_limit())
    return false;
  return worst_emulated_quartile_ == 0 ? verdict().passed() : quartile_share() > kCloseShare;
}

void SpanJudge::add_whole_run(std::vector<double> errors) {
  worst_emulated_quartile_ = std::max(worst_emulated_quartile_, first_quartile(std::move(errors)));
}

bool SpanJudge::fails_by_quartile() const { return quartile_share() > 1; }

reference::Indices SpanJudge::doubtful_tokens() const {
  // Chance does not put most of many rows over the limit.
  const auto high = std::ranges::count_if(
      rows_, [](const JudgedRow& row) { return row.ratio() > kSpanTensorLimit; });
  if (verdict().error_over_budget <= kCloseShare ||
      (high >= kRowsForTensorLimit && 2 * high > std::ssize(rows_))) {
    return {};
  }
  reference::Indices tokens;
  for (const JudgedRow& row : rows_) {
    if (row.ratio() > unmistakable_ratio(row.emulations)) return {};
    if (row.ratio() > kCloseShare * kSpanTensorLimit && row.emulations < kMostEmulations)
      tokens.push_back(row.worst.token);
  }
  return tokens;
}

double SpanJudge::relative(auto part) const {
  double sum = 0;
  double size = reference::kSmallestNormal;
  for (const JudgedRow& row : rows_) {
    sum += std::invoke(part, row);
    size += row.size;
  }
  return std::sqrt(sum / size);
}

double SpanJudge::relative_error() const { return relative(&JudgedRow::error); }
double SpanJudge::relative_noise() const { return relative(&JudgedRow::noise); }

}  // namespace plumbline
