#pragma once

// Races are found by vector clocks, so whether one shows does not depend on the schedule.
//
// An agent is a warp, a warp's asynchronous copies, a warpgroup's products, or the loads that an
// mbarrier tracks. Each has a time of its own. Asynchronous work is done when it is issued, but is
// stamped with a time that nobody reaches before the wait for it.

#include <algorithm>
#include <cstdint>
#include <vector>

#include "kernels/emulator/machine/program.h"

namespace plumbline::emulator {

// For each agent of a cluster, the time up to which its accesses happened before.
using Clock = std::vector<uint32_t>;

inline void join(Clock& into, const Clock& from) {
  if (into.size() < from.size()) into.resize(from.size());
  for (size_t agent = 0; agent < from.size(); ++agent) {
    into[agent] = std::max(into[agent], from[agent]);
  }
}

// Asynchronous work in commit groups, which each lane counts for itself.
class CommitGroups {
 public:
  // The time of what is issued now.
  uint32_t open() const { return open_; }
  uint32_t close() { return open_++; }
  void commit(Mask lanes) { groups_.push_back({close(), lanes}); }

  // The time that a wait reaches if it leaves the latest `pending` groups, or 0.
  uint32_t retire(Mask lanes, int64_t pending) {
    uint32_t reached = 0;
    std::array<int64_t, kLanes> later{};
    for (auto group = groups_.rbegin(); group != groups_.rend(); ++group) {
      for (Mask rest = group->lanes & lanes; rest != 0; rest &= rest - 1) {
        if (later[std::countr_zero(rest)]++ < pending) continue;
        reached = std::max(reached, group->time);
        group->lanes &= ~(rest & -rest);
      }
    }
    std::erase_if(groups_, [](const Group& group) { return group.lanes == 0; });
    return reached;
  }

 private:
  struct Group {
    uint32_t time;
    Mask lanes;
  };

  uint32_t open_ = 1;
  std::vector<Group> groups_;
};

}  // namespace plumbline::emulator
