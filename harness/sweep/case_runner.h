#pragma once

#include <cstdint>
#include <functional>
#include <vector>

#include "harness/sweep/backend_selection.h"
#include "harness/sweep/results.h"
#include "harness/sweep/roofs.h"
#include "harness/trial/trial.h"

namespace plumbline {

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
// A layer that is split among ranks brings its own workload.
std::vector<CaseResult> run_case(const CaseRequest& request,
                                 const std::vector<SelectedBackend>& selected, RoofMeters& meters,
                                 const Blame& blame, Workload* split = nullptr);

}  // namespace plumbline
