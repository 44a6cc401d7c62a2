#pragma once

#include <memory>
#include <vector>

#include "harness/ranks/ranks.h"
#include "harness/sweep/case_runner.h"

namespace plumbline {

// Whether the case is a layer split among ranks.
bool needs_ranks(const Case& c);

// Runs a sweep's cases in mpirun's own processes, since a worker could not be replaced. Rank 0 runs
// a case as a worker would, and the others repeat each call that it makes on a trial, a clock or a
// roof probe. A time is the slowest rank's, and a roof is what the ranks reach together.
class RankedSweep {
 public:
  // Every rank has the same arguments. Exchanges nothing.
  RankedSweep(Ranks& ranks, const BackendSelection& selection, std::vector<Case> cases,
              uint64_t seed);
  RankedSweep(const RankedSweep&) = delete;
  RankedSweep& operator=(const RankedSweep&) = delete;

  const std::vector<SelectedBackend>& backends() const { return own_; }

  // On rank 0, while it leads. A case that is not split runs there alone.
  std::vector<CaseResult> run(const CaseRequest& request);

 private:
  Ranks& ranks_;
  std::vector<SelectedBackend> own_;
  std::vector<SelectedBackend> shared_;  // each of those on every rank
  std::vector<Case> cases_;
  RoofMeters meters_;
  std::unique_ptr<Workload> workload_;  // of the case in hand
  std::function<void(size_t index)> open_case_;
  std::function<void()> close_case_;
};

}  // namespace plumbline
