#pragma once

#include <optional>
#include <string>
#include <vector>

#include "harness/sweep/results.h"

namespace plumbline {

struct CaseChange {
  CaseResult older;
  CaseResult newer;
  Judgement judgement;
};

struct Comparison {
  RunContext older;
  RunContext newer;
  std::vector<CaseChange> cases;
  std::vector<std::string> appeared;
  std::vector<std::string> vanished;
  std::vector<CaseResult> new_failures;  // of the cases that appeared
  std::optional<std::string> shortfall;  // why the lack of a regression shows nothing

  bool hardware_differs() const { return older.hardware() != newer.hardware(); }
  bool fails() const;
};

// Compares two stored runs. Their samples are not paired, so a case is slower or faster only if
// its time and its share of the roof both moved by more than `drift`, such as 0.25.
Comparison compare_runs(const RunResult& older, const RunResult& newer, double drift);

std::string comparison_json(const Comparison& comparison);

}  // namespace plumbline
