#pragma once

#include "harness/cli/flags.h"
#include "harness/sweep/sweep.h"

namespace plumbline {

// What a sweep and `bench check` have in common.
struct SweepFlags {
  CaseFlags cases;
  OutputFlags outputs;
  SweepPlan plan;

  void add_to(CLI::App& app);
  // Runs `plan.cases` and publishes the result. Returns the exit code.
  int run(const Invocation& invocation);

 private:
  int run_on_ranks();
  int run_and_publish();
};

}  // namespace plumbline
