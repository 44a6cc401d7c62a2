#pragma once

#include <chrono>
#include <cstdint>
#include <vector>

#include "harness/base/random.h"
#include "harness/cases/problem.h"
#include "harness/judge/oracle.h"

namespace plumbline {

// The copies of an op that timed calls take in turn, and the guards that make those calls do the
// work: no two get the same values, any of them may be judged, and work that is moved into the
// kernel's untimed steps is found.
class TimedOp {
 public:
  // `first` holds `op`, which must outlive this. Judging a few tokens takes about `spot_seconds`.
  TimedOp(Backend& backend, const Case& c, const Op& op, StagedOp first, uint64_t seed,
          double spot_seconds);

  int64_t copies() const { return std::ssize(copies_); }
  bool times_staging() const { return times_prepare_ || times_collect_; }

  int64_t refresh();
  void run();

  // The first fault that a guard found, or else the verdict on the last call.
  Finding judge();
  // Runs the last call's copy on the oracle's inputs, untimed.
  Finding judge_other_inputs(Oracle& oracle);

 private:
  using Clock = std::chrono::steady_clock;

  struct Copy {
    StagedOp staged;
    uint64_t values = 0;  // the seed that its inputs were drawn with
    bool used = true;
  };

  int64_t renew(Copy& copy);
  void examine_untimed_steps();
  void spot_check_if_due();
  Finding judge_copy(Copy& copy, Depth depth);
  Copy& last() { return copies_[(runs_ - 1) % copies_.size()]; }

  Device& device_;
  Case case_;
  FreshValues values_;
  Random random_;
  std::vector<Copy> copies_;
  DeviceMemory workspace_;
  size_t runs_ = 0;
  // Each of the kernel's two steps is left untimed, or is timed, or is never called.
  bool untimed_steps_ = true;
  bool times_prepare_ = false;
  bool times_collect_ = false;
  Clock::time_point next_spot_check_;
  Finding fault_;
};

// How many copies of `bytes` a rotation needs for each to have left the cache when its turn comes.
int64_t cold_copies(Device& device, int64_t bytes);

}  // namespace plumbline
