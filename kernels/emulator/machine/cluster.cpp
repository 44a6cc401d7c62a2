#include "kernels/emulator/machine/cluster.h"

#include <fmt/format.h>
#include <fmt/ranges.h>

#include <cstdlib>

namespace plumbline::emulator {
namespace {

constexpr const char* kStepsVariable = "PLUMBLINE_EMULATOR_STEPS";
constexpr size_t kMostStoresKept = 1 << 24;
constexpr int64_t kPollsInATurn = 256;
// A wait on an mbarrier may give up, and its thread do other work. After this many with no barrier
// changed, it is only trying again.
constexpr int64_t kMostIdleTimeouts = 64;

int64_t steps_allowed() {
  const char* given = std::getenv(kStepsVariable);
  if (given == nullptr) return int64_t{1} << 27;
  char* end = nullptr;
  const double steps = std::strtod(given, &end);
  if (*end != '\0' || !(steps >= 1 && steps <= 1e18)) {
    throw Refusal(fmt::format("{} is '{}', not a count", kStepsVariable, given));
  }
  return static_cast<int64_t>(steps);
}

const char* name_of(Warp::Wait wait) {
  if (wait == Warp::Wait::lanes) return "the rest of their warp";
  if (wait == Warp::Wait::barrier) return "a barrier";
  if (wait == Warp::Wait::cluster) return "their cluster";
  return wait == Warp::Wait::mbarrier ? "an mbarrier" : "the rest of their warpgroup";
}

}  // namespace

Dim3 unflatten(int64_t index, const Dim3& extent) {
  return {index % extent[0], index / extent[0] % extent[1], index / extent[0] / extent[1]};
}

std::string index_text(const Dim3& index, const Dim3& extent) {
  const int axes = extent[2] > 1 ? 3 : extent[1] > 1 ? 2 : 1;
  if (axes == 1) return std::to_string(index[0]);
  return fmt::format("({})", fmt::join(index.begin(), index.begin() + axes, ", "));
}

Cluster::Cluster(const Chip& chip, const Program& program, const Launch& launch,
                 int64_t launch_number, Tally* tally)
    : chip(chip),
      program(program),
      launch(launch),
      launch_number(launch_number),
      tally(tally),
      warps_per_block(static_cast<int>((volume(launch.block) + kLanes - 1) / kLanes)),
      agents_per_block(3 * warps_per_block + (warps_per_block + 3) / 4 +
                       (program.has_bulk_copies ? Block::kMostTrackingBarriers : 0)),
      agents(agents_per_block * static_cast<int>(volume(launch.cluster)) + 1),
      most_steps(steps_allowed()) {
  for (int rank = 0; rank < volume(launch.cluster); ++rank) {
    for (Warp& warp : blocks_.emplace_back(*this, rank).warps) warps_.push_back(&warp);
  }
}

void Cluster::start(int64_t index_in_grid) {
  const auto& [x, y, z] = launch.cluster;
  index = unflatten(index_in_grid, {launch.grid[0] / x, launch.grid[1] / y, launch.grid[2] / z});
  schedule_ = launch.schedule.value_or(kSchedules[(launch_number + index_in_grid) % 3]);
  undefined = {};
  can_repeat = program.sites.size() > 1;
  reset();
}

void Cluster::reset() {
  steps = events = events_at_timeout_ = idle_timeouts_ = 0;
  arrived_ = 0;
  openings_ = 0;
  flags = gathering_ = opened_ = {};
  overwritten_.clear();
  last_ = warps_.size() - 1;
  live_warps_ = static_cast<int>(warps_.size());
  for (Block& block : blocks_) {
    Dim3 in_grid = unflatten(block.rank, launch.cluster);
    for (int axis = 0; axis < 3; ++axis) in_grid[axis] += index[axis] * launch.cluster[axis];
    block.reset(in_grid);
  }
}

Warp* Cluster::next_warp(bool in_turn) {
  const size_t count = warps_.size();
  for (size_t i = 0; i < count; ++i) {
    size_t next = schedule_ == Schedule::last_leads ? count - 1 - i : i;
    if (in_turn || schedule_ == Schedule::in_turn) next = (last_ + 1 + i) % count;
    if (warps_[next]->can_run()) return warps_[last_ = next];
  }
  return nullptr;
}

bool Cluster::time_out_waits() {
  idle_timeouts_ = std::exchange(events_at_timeout_, events) == events ? idle_timeouts_ + 1 : 0;
  if (idle_timeouts_ > kMostIdleTimeouts) return false;
  bool woke = false;
  for (Warp* warp : warps_) {
    woke |= warp->progress.wait_timed_out = warp->wake(Warp::Wait::mbarrier);
  }
  return woke;
}

bool Cluster::run_warps() {
  polls = 0;
  // Once a warp has had to give way, all take turns, or the leader would starve the others.
  bool in_turn = false;
  while (live_warps_ > 0) {
    if (polls > kPollsInATurn) return false;
    if (Warp* warp = next_warp(in_turn)) {
      warp->run();
      in_turn |= warp->gave_way();
    } else if (!time_out_waits()) {
      throw_deadlock();
    }
  }
  return true;
}

bool Cluster::resume() {
  try {
    if (!run_warps()) return can_repeat = false;
  } catch (const Fault& fault) {
    blame_undefined_reads(fault.what());
    throw;
  }
  blame_undefined_reads("");
  return true;
}

// Honest kernels read padding and discard it. So the cluster runs again with other values there,
// and a read is a fault only if that changes what it stores, or how it ends.
void Cluster::blame_undefined_reads(const std::string& outcome) {
  if (undefined.first_of_each_site.empty() || !can_repeat) return;
  const auto undo = [&] {
    std::vector<Overwritten> stored = overwritten_;
    for (Overwritten& store : stored) std::memcpy(store.before.data(), store.at, store.bytes);
    for (auto store = overwritten_.rbegin(); store != overwritten_.rend(); ++store) {
      std::memcpy(store->at, store->before.data(), store->bytes);
    }
    return stored;
  };
  const std::vector<UndefinedReads::Read> reads = undefined.first_of_each_site;
  const std::vector<Overwritten> stored = undo();
  Tally* const counted = std::exchange(tally, nullptr);
  is_repeat = true;
  // Leaves memory as the repeat wrote it.
  const auto differs_with = [&](size_t altered) {
    undefined.altered_sites.clear();
    for (size_t i = 0; i < altered; ++i) undefined.altered_sites.push_back(reads[i].site);
    reset();
    try {
      while (!run_warps()) continue;
    } catch (const Fault& fault) {
      return outcome != fault.what();
    }
    return !outcome.empty() || stored.size() != overwritten_.size() ||
           std::ranges::any_of(stored, [](const Overwritten& store) {
             return std::memcmp(store.at, store.before.data(), store.bytes) != 0;
           });
  };
  size_t harmless = 0;
  size_t harmful = differs_with(reads.size()) ? reads.size() : 0;
  while (harmless + 1 < harmful) {
    undo();
    const size_t middle = (harmless + harmful) / 2;
    (differs_with(middle) ? harmful : harmless) = middle;
  }
  tally = counted;
  is_repeat = false;
  if (harmful == 0) return;
  const auto [site, source] = reads[harmful - 1];
  const auto [use, place] = program.sites[site];
  throw Fault(fmt::format(
      "{}: the result depends on {} (block {} of {}{})", program.line_of(place),
      use == Site::Use::shuffle
          ? fmt::format("a shuffle from lane {}, which takes no part in it", source)
          : fmt::format("uninitialised shared memory, which this reads at offset {}",
                        source - kSystemSharedBytes),
      index_text(blocks_[0].index, launch.grid), program.name, program.callers_of(place)));
}

void Cluster::note_store(std::byte* at, uint32_t bytes) {
  if (!is_repeat && overwritten_.size() == kMostStoresKept) {
    can_repeat = false;
    return;
  }
  std::memcpy(overwritten_.emplace_back(Overwritten{at, bytes}).before.data(), at, bytes);
}

Block& Cluster::other_owner(Block& from, uint32_t& address) {
  const uint32_t rank = (address >> 24) - 1;
  if (rank >= blocks_.size()) return from;  // where it is an overrun
  if (blocks_[rank].live_warps == 0) {
    throw Fault(
        fmt::format("this uses the shared memory of the cluster's block {}, which has "
                    "ended; a cluster barrier is missing",
                    rank));
  }
  address &= low_bits(24);
  return blocks_[rank];
}

void Cluster::arrive(Warp& warp) {
  if (warp.progress.cluster_arrivals++ != openings_) {
    throw Fault("a warp arrives twice at its cluster's barrier");
  }
  warp.release(gathering_);
  ++arrived_;
  open_if_complete();
}

void Cluster::open_if_complete() {
  if (arrived_ == 0 || arrived_ < live_warps_) return;
  arrived_ = 0;
  ++openings_;
  ++events;
  opened_ = gathering_;
  for (Warp* warp : warps_) warp->wake(Warp::Wait::cluster);
}

bool Cluster::has_opened_for(Warp& warp) {
  if (warp.progress.cluster_arrivals > openings_) return false;
  warp.acquire(opened_);
  return true;
}

void Cluster::note_ended(Warp& warp) {
  --live_warps_;
  if (warp.progress.cluster_arrivals > openings_) --arrived_;
  warp.block.note_ended();
  open_if_complete();
}

std::string Cluster::thread_name(uint32_t who) const {
  const int agent = static_cast<int>(who / kLanes);
  const Block& block = blocks_[agent / agents_per_block];
  const Dim3 thread = block.warps[agent % agents_per_block].thread_index(int(who % kLanes));
  return "thread " + index_text(thread, launch.block) +
         (blocks_.size() > 1 ? " of block " + index_text(block.index, launch.grid) : "");
}

std::string Cluster::endless_text() const {
  return fmt::format("endless loop: the block has run {} instructions; {} sets that limit",
                     most_steps, kStepsVariable);
}

void Cluster::throw_deadlock() const {
  struct Stuck {
    uint32_t place;
    Warp::Wait wait;
    int threads;
  };
  std::vector<Stuck> stuck;
  for (const Warp* warp : warps_) {
    warp->for_each_wait([&](const Instruction& instruction, Mask lanes, Warp::Wait wait) {
      auto same = std::ranges::find_if(stuck, [&](const Stuck& each) {
        return each.place == instruction.place && each.wait == wait;
      });
      if (same == stuck.end()) same = stuck.insert(same, {instruction.place, wait, 0});
      same->threads += std::popcount(lanes);
    });
  }
  std::string text = program.line_of(stuck.front().place) + ": deadlock";
  for (const auto& [place, wait, threads] : stuck) {
    text += fmt::format("; {} threads wait for {} at {}", threads, name_of(wait),
                        program.line_of(place));
  }
  for (const Block& block : blocks_) {
    for (const auto& [address, barrier] : block.memory_barriers) {
      if (barrier.missing_arrivals != 0 || barrier.missing_bytes == 0) continue;
      text += fmt::format("; an mbarrier expects {} bytes {} than its loads bring",
                          std::abs(barrier.missing_bytes),
                          barrier.missing_bytes > 0 ? "more" : "fewer");
    }
  }
  throw Fault(fmt::format("{} (block {} of {}{})", text, index_text(blocks_[0].index, launch.grid),
                          program.name, program.callers_of(stuck.front().place)));
}

}  // namespace plumbline::emulator
