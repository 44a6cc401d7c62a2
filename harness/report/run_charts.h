#pragma once

#include <vector>

#include "harness/report/chart.h"
#include "harness/report/suite_view.h"

namespace plumbline {

// One for each device that has timed cases, each joined to the roof of its own rounds.
std::vector<Chart> roofline_charts(const std::vector<SuiteView>& views);

// Time and share of the roof along each size that the suite sweeps.
std::vector<Chart> sweep_charts(const SuiteView& view);

// What each format of a KV cache costs in error, against its time and its bytes, shape by shape.
std::vector<Chart> cache_charts(const SuiteView& view);

}  // namespace plumbline
