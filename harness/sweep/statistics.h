#pragma once

#include <cstdint>
#include <span>
#include <vector>

namespace plumbline {

// Interpolates between neighbours. `values` must not be empty.
double quantile(std::vector<double> values, double share);
double median(std::vector<double> values);
// The interquartile range over the median.
double relative_spread(const std::vector<double>& values);

struct Ratio {
  double estimate = 1;
  double low = 1;
  double high = 1;

  Ratio inverse() const { return {1 / estimate, 1 / high, 1 / low}; }
};

// The ratio of two series of times taken in the same rounds, with a two-sided interval. It is the
// 20% trimmed mean of the rounds' log ratios: pairing cancels the host's drift, and trimming drops
// the rounds in which one side was interrupted. Needs two rounds at least.
Ratio paired_ratio(std::span<const double> numerators, std::span<const double> denominators,
                   double confidence = 0.95);

// When to stop timing. It never looks at the samples, which would bias their interval.
struct RoundLimits {
  double seconds = 1;
  int64_t least = 5;
  int64_t most = 100;

  bool reached(int64_t rounds, double elapsed_seconds) const;
};

// How many calls make a sample long enough to dwarf the clock and short enough to interleave.
int64_t calls_per_sample(double call_seconds);

}  // namespace plumbline
