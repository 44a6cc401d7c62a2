#include <gmock/gmock.h>

#include <random>

#include "harness/history/history.h"

namespace plumbline {
namespace {

// The runs in which steps began, for a kernel of these costs on a host that drifts by up to 1.7.
std::vector<int64_t> step_runs(const std::vector<double>& costs, bool drifts = false) {
  std::mt19937 random(3);
  std::normal_distribution<double> noise(1, 0.01);
  Trend trend;
  for (const double cost : costs) {
    const double host = drifts && trend.points.size() >= 6 ? 1.7 : 1;
    const double measured = cost * noise(random);
    trend.points.push_back(
        {{std::ssize(trend.points) + 1}, "passed", measured * host, 0.8 / measured});
  }
  std::vector<int64_t> runs;
  for (const Step& step : find_steps(trend)) runs.push_back(step.began.id);
  return runs;
}

TEST(Steps, BeginAtTheFirstRunOfANewLevel) {
  using testing::ElementsAre;
  EXPECT_THAT(step_runs({1, 1, 1, 1, 1, 1, 1.1, 1.1, 1.1, 1.1}), ElementsAre(7));
  EXPECT_THAT(step_runs({1, 1, 2, 2}), ElementsAre(3));
  EXPECT_THAT(step_runs({1, 1, 1, 1.3, 1.3, 1.3, 1.3, 0.8, 0.8}), ElementsAre(4, 8));
}

TEST(Steps, NoiseASpikeAndADriftingHostAreNone) {
  EXPECT_THAT(step_runs(std::vector<double>(365, 1)), testing::IsEmpty());
  EXPECT_THAT(step_runs({1, 1, 1, 1, 2, 1, 1, 1}), testing::IsEmpty());
  EXPECT_THAT(step_runs(std::vector<double>(12, 1), true), testing::IsEmpty());
}

}  // namespace
}  // namespace plumbline
