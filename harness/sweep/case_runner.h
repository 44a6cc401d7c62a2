#pragma once

#include <cstdint>
#include <functional>
#include <optional>
#include <stdexcept>
#include <vector>

#include "harness/backends/device.h"
#include "harness/sweep/backend_selection.h"
#include "harness/sweep/results.h"
#include "harness/sweep/roofs.h"
#include "harness/sweep/statistics.h"
#include "harness/trial/trial.h"

namespace plumbline {

// Thrown by a kernel that finds only when it is called that it cannot take a case.
struct Declined : std::runtime_error {
  using std::runtime_error::runtime_error;
};

// Names a case whose Workload the caller brings, and which is none of ours.
inline constexpr std::string_view kUsersOwnWorkload = "problem";

struct CaseRequest {
  Case spec;
  std::vector<int> backends;  // places in the selection
  uint64_t seed = 0;
  bool timed = true;
  bool with_roofs = true;
  RoundLimits limits;
};

// Whose code is about to run, so that a crash, a hang or an exception is blamed on the right one.
// It also shows that the worker is alive.
using Blame = std::function<void(int backend)>;
inline constexpr int kBlameHarness = -1;

// Checks a case on each back end, then times those that earned it in the same rounds. Returns one
// result for each of the request's back ends. Exceptions pass through: the device may be unusable.
// A layer that is split among ranks, and a user's module, bring their own workload.
std::vector<CaseResult> run_case(const CaseRequest& request,
                                 const std::vector<SelectedBackend>& selected, RoofMeters& meters,
                                 const Blame& blame, Workload* own = nullptr);

// Samples each contender once a round, in a new random order each time, so that all of them meet
// the same host. Returns whether other work kept this process waiting for a core.
bool run_rounds(const std::vector<Contender*>& contenders, const RoundLimits& limits);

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
// `slower` needs it confirmed by separate measurements. docs/timing.md has the rule.
Judgement judge_paired_times(const PairedSamples& first, int64_t comparisons,
                             const MeasureAgain& measure_again);

}  // namespace plumbline
