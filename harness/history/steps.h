#pragma once

#include <string>
#include <vector>

#include "harness/history/history.h"

namespace plumbline {

struct Step {
  std::string name;  // of the case
  StoredRun before;
  StoredRun began;
  std::string change;     // "slower", "faster", or the status that the case turned to
  double time_ratio = 1;  // after over before
};

// Where a case's status changed, or its share of the roof and its time moved to a new level and
// stayed there for two runs at least. One odd run is not a step.
std::vector<Step> find_steps(const Trend& trend);

std::string history_json(const std::vector<StoredRun>& runs, const std::vector<Step>& steps);

}  // namespace plumbline
