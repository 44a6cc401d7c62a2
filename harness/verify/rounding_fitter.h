#pragma once

// Of the roundings that an engine declares, finds which it took in each tensor and step.

#include <map>
#include <tuple>

#include "harness/verify/node_verdict.h"

namespace plumbline {

struct FittedVerdicts {
  std::vector<std::vector<Verdict>> verdicts;  // as judge_node gives them
  // By step: what fitted or, for a wrong one, what to diagnose it under.
  std::vector<Rounding> roundings;
  bool had_choice = false;
};

class RoundingFitter {
 public:
  FittedVerdicts judge(const ReferenceWalk& walk, const BoundNode& node, Rounding declared,
                       const std::vector<size_t>& steps, std::span<const Recording> recordings);

 private:
  // An engine picks its kernel by the op, the weight's type and the number of tokens.
  using Kind = std::tuple<size_t, Rounding, bool, int64_t>;
  class Search;

  std::map<Kind, Rounding> last_fits_;
  int fruitless_searches_ = 0;
};

}  // namespace plumbline
