#pragma once

#include <cstdint>
#include <optional>
#include <string>
#include <vector>

namespace plumbline {

// How much of a case's outputs a verdict rests on.
struct Coverage {
  int64_t rows = 0;      // of all outputs
  int64_t judged = 0;    // against their budgets
  int64_t screened = 0;  // compared with a second result, to find the ones worth judging
  std::string rounding;  // the declaration that the budgets follow from
};

struct Finding {
  bool passed = true;
  double error_over_budget = 0;     // the worst test's share of its limit; above 1 is wrong
  std::string reason;               // when wrong: what, where, and the diagnosis
  std::vector<std::string> causes;  // when wrong: best first
  // Where tested: whether a sequence alone gave the same bits as among others.
  std::optional<bool> batch_invariant;
  Coverage coverage;
  // It passed, but so would zeros: the budget exceeds the signal, and nothing was shown.
  bool blunt = false;
};

}  // namespace plumbline
