#pragma once

#include <array>
#include <deque>
#include <map>

#include "kernels/emulator/machine/warp.h"

namespace plumbline::emulator {

struct NamedBarrier {
  int arrived = 0;   // threads, in whole warps
  int expected = 0;  // 0 for every warp that has not ended
  std::vector<Warp*> waiting;
  const Instruction* first = nullptr;
  int voters = 0, votes = 0;
  Clock clock;
};

struct MemoryBarrier {
  int64_t arrivals = 0;  // of each phase; 0 while it is not valid
  int64_t missing_arrivals = 0;
  int64_t missing_bytes = 0;
  uint32_t phase = 0;
  Clock gathering, completed;

  // Of the loads that it tracks. These outlast a new initialisation.
  std::optional<uint32_t> agent;
  uint32_t time = 1;
  uint32_t unawaited_time = 0;
  const Instruction* unawaited_load = nullptr;
};

// Four warps, whose products finish together.
struct Warpgroup {
  Clock committed;
};

struct Block {
  static constexpr int kMostTrackingBarriers = 96;

  Block(Cluster& cluster, int rank);
  void reset(const Dim3& in_grid);

  // After the warp's lanes have met. `threads` is 0 for all.
  void arrive(Warp& warp, const Instruction& instruction, uint32_t id, int threads, bool waits);
  void note_exit(const Warp& warp, Mask lanes);
  void note_ended();

  // The agent of the loads that the barrier tracks.
  uint32_t agent_of(MemoryBarrier& barrier);
  void end_phase_if_complete(MemoryBarrier& barrier);

  Cluster& cluster;
  const int rank;
  const uint32_t first_agent;
  Dim3 index{};
  SharedMemory shared;
  std::deque<Warp> warps;
  int live_warps = 0;
  std::array<NamedBarrier, 16> barriers;
  std::map<uint32_t, MemoryBarrier> memory_barriers;  // by address
  std::vector<Warpgroup> warpgroups;

 private:
  void open_if_complete(NamedBarrier& barrier);

  int tracking_barriers_ = 0;
  // A thread that ended after doing work that no barrier has covered.
  std::optional<uint32_t> deserter_;
};

}  // namespace plumbline::emulator
