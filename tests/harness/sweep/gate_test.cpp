#include <gtest/gtest.h>

#include <cmath>
#include <random>

#include "harness/sweep/case_runner.h"

namespace plumbline {
namespace {

// A host whose speed drifts from round to round, with jitter and the odd interruption on each side.
class SimulatedHost {
 public:
  // `placement` is how much one process's addresses favour one side.
  PairedSamples measure(double slowdown, int rounds, double placement = 0) {
    const double luck = std::exp(placement * normal_(random_));
    PairedSamples samples;
    for (int round = 0; round < rounds; ++round) {
      const double drift = std::exp(0.3 * normal_(random_));
      samples.older.push_back(drift * jitter());
      samples.newer.push_back(drift * jitter() * slowdown * luck);
    }
    return samples;
  }

 private:
  double jitter() { return std::exp(0.02 * normal_(random_)) * (random_() % 20 == 0 ? 3 : 1); }

  std::mt19937 random_{1};
  std::normal_distribution<double> normal_;
};

TEST(Statistics, QuantilesInterpolate) {
  EXPECT_EQ(median({4, 1, 3, 2}), 2.5);
  EXPECT_EQ(median({7}), 7);
  EXPECT_DOUBLE_EQ(relative_spread({1, 2, 3, 4, 5}), 2.0 / 3);
}

TEST(Statistics, WithoutTrimmingTheIntervalIsStudents) {
  // Log ratios 0, 1, 2: mean 1, standard error 1/sqrt(3), and t(0.975, 2) = 4.302653.
  const std::vector<double> times = {1, std::exp(1.0), std::exp(2.0)};
  const Ratio ratio = paired_ratio(times, std::vector<double>(3, 1));
  EXPECT_NEAR(std::log(ratio.estimate), 1, 1e-12);
  EXPECT_NEAR(std::log(ratio.high), 1 + 4.302653 / std::sqrt(3), 1e-6);
}

TEST(Statistics, TheIntervalCoversTheTruthAsOftenAsItSays) {
  SimulatedHost host;
  int covered = 0;
  for (int trial = 0; trial < 1000; ++trial) {
    const PairedSamples samples = host.measure(1.1, 30);
    const Ratio ratio = paired_ratio(samples.newer, samples.older);
    covered += ratio.low < 1.1 && 1.1 < ratio.high;
  }
  EXPECT_NEAR(covered, 950, 25);
}

TEST(Statistics, RoundsStopOnTimeAndCount) {
  const RoundLimits limits{.seconds = 1};
  EXPECT_FALSE(limits.reached(50, 0.9));
  EXPECT_FALSE(limits.reached(4, 2));
  EXPECT_TRUE(limits.reached(5, 1));
  EXPECT_TRUE(limits.reached(100, 0.1));
  EXPECT_FALSE(limits.reached(2, 1000));
  EXPECT_TRUE(limits.reached(3, 5));
}

int alarms_in_200(double slowdown) {
  SimulatedHost host;
  int alarms = 0;
  for (int trial = 0; trial < 200; ++trial) {
    const auto again = [&] { return std::optional(host.measure(slowdown, 30, 0.01)); };
    alarms +=
        judge_paired_times(host.measure(slowdown, 8, 0.01), 10, again).change == Change::slower;
  }
  return alarms;
}

TEST(PairedGate, IsQuietOnNoise) { EXPECT_EQ(alarms_in_200(1), 0); }

TEST(PairedGate, CatchesFivePercent) { EXPECT_GE(alarms_in_200(1.05), 190); }

TEST(PairedGate, ASuspectThatDoesNotRepeatPasses) {
  SimulatedHost host;
  const Judgement judgement = judge_paired_times(
      host.measure(2, 30), 1, [&] { return std::optional(host.measure(1, 30)); });
  EXPECT_EQ(judgement.change, Change::same);
  EXPECT_EQ(judgement.measurements, 3);
}

TEST(PairedGate, AClearResultIsNotMeasuredAgain) {
  SimulatedHost host;
  EXPECT_EQ(judge_paired_times(host.measure(0.5, 30), 1, nullptr).change, Change::faster);
  EXPECT_EQ(judge_paired_times(host.measure(1, 30), 1, nullptr).change, Change::same);
}

TEST(PairedGate, MoreCasesNeedMoreEvidence) {
  PairedSamples samples{std::vector<double>(10, 1)};
  for (int round = 0; round < 10; ++round) samples.newer.push_back(round % 2 == 0 ? 1 : 1.1);
  const auto again = [&] { return std::optional(samples); };
  EXPECT_EQ(judge_paired_times(samples, 1, again).change, Change::slower);
  EXPECT_EQ(judge_paired_times(samples, 10000, again).change, Change::inconclusive);
}

std::string numbers_verdict(Status older, Status newer, double before = 0.1, double after = 0.1) {
  const auto judgement = judge_numbers({.status = older, .error_over_budget = before},
                                       {.status = newer, .error_over_budget = after});
  return judgement ? name_of(judgement->change) : "none";
}

TEST(NumbersGate, CountsWhatGotWorse) {
  for (const Status worse : {Status::wrong, Status::errored, Status::unsupported}) {
    EXPECT_EQ(numbers_verdict(Status::passed, worse), "broken");
    EXPECT_EQ(numbers_verdict(worse, Status::passed), "none");
    EXPECT_EQ(numbers_verdict(worse, worse), "none");
  }
  EXPECT_EQ(numbers_verdict(Status::unsupported, Status::wrong), "broken");
  EXPECT_EQ(numbers_verdict(Status::passed, Status::passed, 0.2, 0.7), "less_accurate");
  EXPECT_EQ(numbers_verdict(Status::passed, Status::passed, 0.01, 0.05), "none");
}

}  // namespace
}  // namespace plumbline
