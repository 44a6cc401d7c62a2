#include <algorithm>
#include <cmath>

#include "harness/history/history.h"
#include "harness/sweep/json.h"

namespace plumbline {
namespace {

constexpr int64_t kStepWindow = 3;
constexpr int64_t kLeastRuns = 2;
constexpr double kLeastStep = 0.05;

// A level's standard deviation, from the median change between neighbours, which steps hardly move.
double noise_of(const std::vector<double>& levels) {
  std::vector<double> changes;
  for (size_t i = 1; i < levels.size(); ++i) changes.push_back(std::abs(levels[i] - levels[i - 1]));
  return median(changes) / 0.954;
}

void append_speed_steps(const Trend& trend, std::vector<Step>& steps) {
  std::vector<const TrendPoint*> points;
  for (const TrendPoint& point : trend.points) {
    if (point.median_s > 0) points.push_back(&point);
  }
  const int64_t count = std::ssize(points);
  if (count < 2 * kLeastRuns) return;

  // Both in logarithms, higher being slower. The share of the roof cancels the host's drift.
  const bool has_roofs =
      std::ranges::all_of(points, [](const TrendPoint* p) { return p->roofline_fraction > 0; });
  std::vector<double> times;
  std::vector<double> costs;
  for (const TrendPoint* point : points) {
    times.push_back(std::log(point->median_s));
    costs.push_back(has_roofs ? -std::log(point->roofline_fraction) : times.back());
  }
  const double least_gap = std::max(kLeastStep / 2, 3 * noise_of(costs));

  int64_t level_start = 0;
  for (int64_t at = kLeastRuns; at + kLeastRuns <= count; ++at) {
    if (at - level_start < kLeastRuns) continue;
    const auto before = [&](const std::vector<double>& values) {
      return std::vector(values.begin() + std::max(at - kStepWindow, level_start),
                         values.begin() + at);
    };
    const auto after = [&](const std::vector<double>& values, int64_t runs) {
      return std::vector(values.begin() + at, values.begin() + std::min(at + runs, count));
    };
    const auto [old_low, old_high] = std::ranges::minmax(before(costs));
    const auto [new_low, new_high] = std::ranges::minmax(after(costs, kLeastRuns));
    if (std::max(new_low - old_high, old_low - new_high) < least_gap) continue;
    const double step = median(after(costs, kStepWindow)) - median(before(costs));
    const double time_step = median(after(times, kStepWindow)) - median(before(times));
    // If the time stood still, it was the roof that moved.
    if (std::abs(step) < std::log1p(kLeastStep) || time_step / step < 0.5) continue;
    steps.push_back({trend.name, points[at - 1]->run, points[at]->run,
                     step > 0 ? "slower" : "faster", std::exp(time_step)});
    level_start = at;
  }
}

}  // namespace

std::vector<Step> find_steps(const Trend& trend) {
  std::vector<Step> steps;
  for (size_t i = 1; i < trend.points.size(); ++i) {
    const TrendPoint& before = trend.points[i - 1];
    const TrendPoint& point = trend.points[i];
    if (point.status != before.status) {
      steps.push_back({trend.name, before.run, point.run, point.status});
    }
  }
  append_speed_steps(trend, steps);
  return steps;
}

std::string history_json(const std::vector<StoredRun>& runs, const std::vector<Step>& steps) {
  ResultJson json = {{"plumbline_version", kResultVersion},
                     {"runs", ResultJson::array()},
                     {"steps", ResultJson::array()}};
  for (const StoredRun& run : runs) {
    json["runs"].push_back({{"id", run.id},
                            {"date", run.date},
                            {"commit", run.commit},
                            {"machine", run.machine},
                            {"passed", run.passed}});
  }
  for (const Step& step : steps) {
    json["steps"].push_back({{"name", step.name},
                             {"run", step.began.id},
                             {"commit", step.began.commit},
                             {"previous_commit", step.before.commit},
                             {"change", step.change},
                             {"time_ratio", step.time_ratio}});
  }
  return json_text(json, 2) + '\n';
}

}  // namespace plumbline
