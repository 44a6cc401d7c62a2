#pragma once

#include <cstdint>
#include <memory>
#include <string>
#include <vector>

#include "harness/sweep/case_runner.h"
#include "harness/sweep/ranked_sweep.h"
#include "harness/sweep/worker_process.h"

namespace plumbline {

struct WorkerSettings {
  std::vector<std::string> self_command;  // starts this program again
  BackendSelection backends;
  double timeout_seconds = 120;
  RankedSweep* ranked = nullptr;  // under mpirun, runs the cases in place of a worker
};

// Runs cases in a worker process, and outlives whatever a kernel does to it.
class Supervisor {
 public:
  // Throws InputError if a back end cannot be opened.
  explicit Supervisor(WorkerSettings settings);

  const std::vector<BackendSummary>& backends() const { return backends_; }
  int64_t threads() const { return threads_; }

  // A back end that throws, crashes or hangs is `errored`, and the case starts again in a new
  // worker without it. The results are in the order of the request's back ends.
  std::vector<CaseResult> run(CaseRequest request);

  // The next case gets a new process, and so new addresses and new pages.
  void retire_worker() { worker_.reset(); }

 private:
  void start_worker();

  WorkerSettings settings_;
  std::unique_ptr<WorkerProcess> worker_;
  std::vector<BackendSummary> backends_;
  int64_t threads_ = 0;
};

}  // namespace plumbline
