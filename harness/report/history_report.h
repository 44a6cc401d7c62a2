#pragma once

#include <string>
#include <vector>

#include "harness/history/steps.h"

namespace plumbline {

struct HistoryView {
  std::vector<StoredRun> runs;
  std::vector<Trend> trends;
  std::vector<Step> steps;
};

std::string history_terminal(const HistoryView& history);
std::string history_html(const HistoryView& history);

}  // namespace plumbline
