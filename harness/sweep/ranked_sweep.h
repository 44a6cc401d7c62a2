#pragma once

#include <map>
#include <memory>
#include <vector>

#include "harness/ranks/ranks.h"
#include "harness/sweep/case_runner.h"
#include "harness/trial/trial.h"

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
  ~RankedSweep();

  const std::vector<SelectedBackend>& backends() const { return own_; }

  // On rank 0. A case that is not split runs there alone.
  std::vector<CaseResult> run(const CaseRequest& request);
  void dismiss();
  // On the others, until they are dismissed.
  void serve();

 private:
  class Leader;
  struct Order;

  void obey(const Order& order);
  void obey_until_told();
  TimeSample time_together(Device& device, const std::function<void()>& enqueue);
  std::vector<RoofProbe>& probes(size_t backend, Roof roof, DType dtype);
  void open_case(size_t index);

  Ranks& ranks_;
  std::vector<SelectedBackend> own_;
  std::vector<Case> cases_;
  uint64_t seed_;
  std::map<std::tuple<size_t, Roof, DType>, std::vector<RoofProbe>> probes_;
  std::unique_ptr<Leader> leader_;

  // Of the case in hand.
  std::vector<std::shared_ptr<Backend>> reducing_;
  std::unique_ptr<Workload> workload_;
  std::map<size_t, std::unique_ptr<Trial>> trials_;
};

}  // namespace plumbline
