#pragma once

#include <cstdint>
#include <functional>
#include <string>
#include <vector>

#include "harness/sweep/journal.h"
#include "harness/sweep/supervisor.h"

namespace plumbline {

struct SweepPlan {
  std::vector<Case> cases;  // of all shards
  Shard shard;
  WorkerSettings worker;
  uint64_t seed = 1;
  bool timed = true;
  double seconds = 0.75;  // of timing, for each back end in each case
  bool resume = false;
  std::string command;
};

struct SweepObserver {
  std::function<void(const RunContext&)> started;
  std::function<void(const Case& next, int64_t done, int64_t total)> progress;
};

struct SweepOutcome {
  RunResult run;
  int signal = 0;       // that stopped the run early
  std::string failure;  // or the error that did
};

// Runs the plan's shard. If it has to stop, the outcome still holds the cases that finished.
// `journal` may be null.
SweepOutcome run_sweep(const SweepPlan& plan, Journal* journal, const SweepObserver& observer);

}  // namespace plumbline
