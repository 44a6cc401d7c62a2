#include "harness/sweep/statistics.h"

#include <algorithm>
#include <boost/math/distributions/students_t.hpp>
#include <cmath>
#include <numeric>

namespace plumbline {

double quantile(std::vector<double> values, double share) {
  std::ranges::sort(values);
  const double position = share * static_cast<double>(values.size() - 1);
  const auto below = static_cast<size_t>(position);
  const size_t above = std::min(below + 1, values.size() - 1);
  return std::lerp(values[below], values[above], position - static_cast<double>(below));
}

double median(std::vector<double> values) { return quantile(std::move(values), 0.5); }

double relative_spread(const std::vector<double>& values) {
  return (quantile(values, 0.75) - quantile(values, 0.25)) / median(values);
}

Ratio paired_ratio(std::span<const double> numerators, std::span<const double> denominators,
                   double confidence) {
  const int64_t rounds = std::ssize(numerators);
  std::vector<double> logs(rounds);
  for (int64_t i = 0; i < rounds; ++i) logs[i] = std::log(numerators[i] / denominators[i]);
  std::ranges::sort(logs);

  const int64_t cut = rounds / 5;
  const auto kept = static_cast<double>(rounds - 2 * cut);
  const double centre = std::accumulate(logs.begin() + cut, logs.end() - cut, 0.0) / kept;

  // A trimmed mean's standard error comes from the winsorised values (Tukey and McLaughlin).
  const double lowest = logs[cut];
  const double highest = logs[rounds - 1 - cut];
  for (double& value : logs) value = std::clamp(value, lowest, highest);
  const double mean = std::accumulate(logs.begin(), logs.end(), 0.0) / static_cast<double>(rounds);
  double squares = 0;
  for (const double value : logs) squares += (value - mean) * (value - mean);
  const double error = std::sqrt(squares / (kept * (kept - 1)));

  const boost::math::students_t distribution(kept - 1);
  const double margin = error * boost::math::quantile(distribution, 0.5 + confidence / 2);
  return {std::exp(centre), std::exp(centre - margin), std::exp(centre + margin)};
}

bool RoundLimits::reached(int64_t rounds, double elapsed_seconds) const {
  // A call of a second or more averages the noise by itself, so it may stop short of `least`.
  const bool slow = rounds >= (least + 1) / 2 && elapsed_seconds >= std::max(4 * seconds, 4.0);
  return rounds >= most || (rounds >= least && elapsed_seconds >= seconds) || slow;
}

int64_t calls_per_sample(double call_seconds) {
  constexpr double kSampleSeconds = 2e-3;
  constexpr double kMostCalls = 1000;
  return static_cast<int64_t>(
      std::clamp(std::ceil(kSampleSeconds / call_seconds), 1.0, kMostCalls));
}

}  // namespace plumbline
