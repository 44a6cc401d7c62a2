#pragma once

#include <cstdint>
#include <functional>
#include <vector>

#include "harness/backends/device.h"
#include "harness/sweep/statistics.h"

namespace plumbline {

// A kernel or a roof probe, and the samples taken of it.
struct Contender {
  Device* device = nullptr;
  std::function<void()> call;      // enqueues one call
  std::function<void()> enter;     // before each sample, untimed
  int64_t most_calls = INT64_MAX;  // after one enter(), the warm-up's included

  int64_t calls_per_sample = 1;
  std::vector<double> samples;  // seconds per call, one for each round
  bool throttled = false;
};

// Samples each contender once a round, in a new random order each time, so that all of them meet
// the same host. Returns whether other work kept this process waiting for a core.
bool run_rounds(const std::vector<Contender*>& contenders, const RoundLimits& limits);

}  // namespace plumbline
