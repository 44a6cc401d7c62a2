#pragma once

#include <string>
#include <vector>

#include "harness/generate/cache_cost.h"

namespace plumbline {

struct CacheCostReport {
  std::string model;
  std::string backend;
  int64_t tokens = 0;
  std::vector<CacheCost> costs;
};

std::string cache_cost_terminal(const CacheCostReport& report);
std::string cache_cost_json(const CacheCostReport& report);

}  // namespace plumbline
