#include <fmt/format.h>

#include "harness/sweep/case_runner.h"

namespace plumbline {
namespace {

// Half of the 5% that the gate is to catch. Where its code and buffers happen to lie moves one
// kernel's time by a percent or two, which no number of rounds averages out.
constexpr double kTolerance = 1.025;
constexpr double kSameWithin = 1.05;
constexpr double kScreenConfidence = 0.99;
constexpr double kFamilyErrorRate = 0.01;
constexpr int kConfirmations = 3;
constexpr int kAcquittals = 2;

Change unconfirmed_change(const Ratio& ratio) {
  if (ratio.high < 1 && ratio.estimate < 1 / kSameWithin) return Change::faster;
  if (ratio.high < kSameWithin && ratio.low > 1 / kSameWithin) return Change::same;
  return Change::inconclusive;
}

}  // namespace

std::optional<Judgement> judge_numbers(const CaseResult& older, const CaseResult& newer) {
  if (newer.status != Status::passed) {
    const bool worse = older.status == Status::passed ||
                       (older.status == Status::unsupported && newer.status != older.status);
    if (!worse) return std::nullopt;
    return Judgement{Change::broken, fmt::format("was {}, now {}: {}", name_of(older.status),
                                                 name_of(newer.status), newer.reason)};
  }
  if (older.status != Status::passed || !older.error_over_budget || !newer.error_over_budget) {
    return std::nullopt;
  }
  // Reordering a sum moves the worst element's error a little, and more so where it is tiny.
  if (*newer.error_over_budget <= 1.5 * *older.error_over_budget + 0.1) return std::nullopt;
  return Judgement{Change::less_accurate,
                   fmt::format("error grew from {:.2f} to {:.2f} of its budget",
                               *older.error_over_budget, *newer.error_over_budget)};
}

Judgement judge_paired_times(const PairedSamples& first, int64_t comparisons,
                             const MeasureAgain& measure_again) {
  Ratio ratio = paired_ratio(first.newer, first.older, kScreenConfidence);
  if (ratio.high < kSameWithin && ratio.estimate < kTolerance) {
    return {.change = unconfirmed_change(ratio), .time_ratio = ratio};
  }

  // Bonferroni's correction: a run of many cases has many chances to be unlucky.
  const double confidence = 1 - kFamilyErrorRate / static_cast<double>(comparisons);
  PairedSamples pooled;
  int confirmations = 0;
  int acquittals = 0;
  while (confirmations < kConfirmations && acquittals < kAcquittals) {
    const std::optional<PairedSamples> again = measure_again();
    if (!again) return {.reason = "it could not be measured again", .time_ratio = ratio};
    pooled.older.insert(pooled.older.end(), again->older.begin(), again->older.end());
    pooled.newer.insert(pooled.newer.end(), again->newer.begin(), again->newer.end());
    ++(paired_ratio(again->newer, again->older).estimate > kTolerance ? confirmations : acquittals);
  }

  ratio = paired_ratio(pooled.newer, pooled.older, confidence);
  Judgement judgement{.change = unconfirmed_change(ratio),
                      .time_ratio = ratio,
                      .measurements = 1 + confirmations + acquittals};
  if (confirmations == kConfirmations && ratio.low > 1 && ratio.estimate > kTolerance) {
    judgement.change = Change::slower;
    judgement.reason =
        fmt::format("{:.1f}% slower than the baseline, confirmed in {} new processes",
                    100 * (ratio.estimate - 1), confirmations);
  }
  return judgement;
}

}  // namespace plumbline
