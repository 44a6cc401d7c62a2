#include "kernels/emulator/machine/block.h"

#include <fmt/format.h>

#include "kernels/emulator/errors.h"
#include "kernels/emulator/machine/cluster.h"

namespace plumbline::emulator {

Block::Block(Cluster& cluster, int rank)
    : cluster(cluster),
      rank(rank),
      first_agent(rank * cluster.agents_per_block),
      shared(cluster.program, cluster.launch, cluster.undefined,
             [&cluster](uint32_t who) { return cluster.thread_name(who); }) {
  for (int warp = 0; warp < cluster.warps_per_block; ++warp) {
    warps.emplace_back(cluster, *this, warp);
  }
}

void Block::reset(const Dim3& in_grid) {
  index = in_grid;
  shared.reset();
  live_warps = cluster.warps_per_block;
  barriers = {};
  memory_barriers.clear();
  warpgroups.assign((live_warps + 3) / 4, {});
  tracking_barriers_ = 0;
  deserter_.reset();
  for (Warp& warp : warps) warp.reset();
}

void Block::arrive(Warp& warp, const Instruction& instruction, uint32_t id, int threads,
                   bool waits) {
  if (id >= barriers.size() || threads % kLanes != 0) {
    throw Fault(fmt::format("there is no barrier {} for {} threads", id, threads));
  }
  NamedBarrier& barrier = barriers[id];
  if (barrier.arrived == 0) {
    barrier.first = &instruction;
    barrier.expected = threads;
  }
  const auto count = [&](int given) {
    return given > 0 ? given : cluster.warps_per_block * kLanes;
  };
  const auto other_line = [&] { return cluster.program.line_of(barrier.first->place); };
  if (count(threads) != count(barrier.expected)) {
    throw Fault(fmt::format("barrier {} is given {} threads here, and {} at {}", id, count(threads),
                            count(barrier.expected), other_line()));
  }
  if (threads == 0 && barrier.expected == 0 && instruction.aligned && barrier.first->aligned &&
      instruction.place != barrier.first->place) {
    throw Fault(fmt::format("divergent barrier: other threads of the block are at the one at {}",
                            other_line()));
  }
  warp.release(barrier.clock);
  warp.progress.worked = 0;
  barrier.arrived += kLanes;
  if (waits) {
    barrier.waiting.push_back(&warp);
    warp.hold(Warp::Wait::barrier);
  }
  open_if_complete(barrier);
  warp.pause();
}

void Block::open_if_complete(NamedBarrier& barrier) {
  if (barrier.arrived == 0 ||
      barrier.arrived < (barrier.expected > 0 ? barrier.expected : live_warps * kLanes)) {
    return;
  }
  // Threads may return early. One that worked first has gone round the barrier.
  if (barrier.expected == 0 && barrier.first->aligned && deserter_) {
    throw LocatedFault(barrier.waiting.front()->describe(
        *barrier.first, std::countr_zero(barrier.waiting.front()->live()),
        fmt::format("divergent barrier: {} never comes to it", cluster.thread_name(*deserter_))));
  }
  for (Warp* warp : barrier.waiting) {
    warp->acquire(barrier.clock);
    for (const auto [instruction, lanes] : warp->progress.at_barrier) {
      if (instruction->written == 0) continue;
      const bool holds = barrier.votes >= (instruction->count == 1 ? 1 : barrier.voters);
      if (instruction->type == Type::pred) {
        warp->set_predicate(instruction->slots[0], lanes, holds ? kAllLanes : 0);
      } else {
        for_each_lane(lanes, [&, slot = instruction->slots[0]](int lane) {
          warp->set_bits(Type::u32, slot, lane, barrier.votes);
        });
      }
    }
    warp->wake(Warp::Wait::barrier);
  }
  barrier.arrived = barrier.voters = barrier.votes = 0;
  barrier.waiting.clear();
  barrier.clock.clear();
  ++cluster.events;
}

void Block::note_exit(const Warp& warp, Mask lanes) {
  const Mask worked = lanes & warp.progress.worked;
  if (worked != 0 && !deserter_) deserter_ = warp.agent * kLanes + std::countr_zero(worked);
}

void Block::note_ended() {
  --live_warps;
  for (NamedBarrier& barrier : barriers) open_if_complete(barrier);
  if (live_warps > 0) return;
  for (const auto& [address, barrier] : memory_barriers) {
    if (barrier.unawaited_load == nullptr) continue;
    throw LocatedFault(
        warps[0].describe(*barrier.unawaited_load, 0,
                          "the block ends with this TMA load in flight; a wait is missing"));
  }
}

uint32_t Block::agent_of(MemoryBarrier& barrier) {
  if (barrier.agent) return *barrier.agent;
  if (tracking_barriers_ == kMostTrackingBarriers) {
    throw Refusal(fmt::format("{} tracks loads with more than {} mbarriers, which is not emulated",
                              cluster.program.name, kMostTrackingBarriers));
  }
  return barrier.agent.emplace(first_agent + cluster.agents_per_block - ++tracking_barriers_);
}

void Block::end_phase_if_complete(MemoryBarrier& barrier) {
  ++cluster.events;
  if (barrier.missing_arrivals != 0 || barrier.missing_bytes != 0) return;
  ++barrier.phase;
  barrier.missing_arrivals = barrier.arrivals;
  barrier.completed = barrier.gathering;
  barrier.completed.resize(cluster.agents);
  if (barrier.agent) barrier.completed[*barrier.agent] = barrier.time;
  ++barrier.time;
  for (Warp& warp : warps) warp.wake(Warp::Wait::mbarrier);
}

}  // namespace plumbline::emulator
