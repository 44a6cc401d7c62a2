#pragma once

#include <cstdint>
#include <functional>
#include <optional>
#include <vector>

#include "harness/sweep/results.h"

namespace plumbline {

// A regression in the numbers: a case that stopped passing, or error grown toward its budget.
std::optional<Judgement> judge_numbers(const CaseResult& older, const CaseResult& newer);

// Times per call, taken in the same rounds.
struct PairedSamples {
  std::vector<double> older;
  std::vector<double> newer;
};

// Takes new samples in a new process; nothing if either side fails there.
using MeasureAgain = std::function<std::optional<PairedSamples>()>;

// The paired gate, for one of a run's `comparisons`. The first samples only raise a suspicion;
// `slower` needs it confirmed by separate measurements. docs/nightly.md has the rule and its rates.
Judgement judge_paired_times(const PairedSamples& first, int64_t comparisons,
                             const MeasureAgain& measure_again);

}  // namespace plumbline
