#include "kernels/emulator/machine/warp.h"

#include <fmt/format.h>
#include <fmt/ranges.h>

#include "kernels/emulator/errors.h"
#include "kernels/emulator/machine/cluster.h"

namespace plumbline::emulator {
namespace {

constexpr int64_t kStepsInATurn = 1 << 18;
// A turn costs the scheduler about as much as this many instructions.
constexpr int64_t kStepsOfAPoll = 32;
constexpr uintptr_t kCacheLine = 64;

uint32_t* on_cache_line(uint32_t* words) {
  return words + -reinterpret_cast<uintptr_t>(words) % kCacheLine / sizeof(uint32_t);
}

// What decides the branch that ends the loop, or else the loop's first instruction.
const Instruction& condition_of(std::span<const Instruction> loop) {
  const auto found = std::find_if(loop.rbegin(), loop.rend(), [&](const Instruction& each) {
    return each.written > 0 && each.slots[0] == loop.back().guard;
  });
  return found != loop.rend() ? *found : loop.front();
}

}  // namespace

Warp::Warp(Cluster& cluster, Block& block, int index)
    : cluster(cluster),
      block(block),
      index(index),
      agent(block.first_agent + index),
      copies_agent(agent + cluster.warps_per_block),
      bulk_agent(copies_agent + cluster.warps_per_block),
      products_agent(block.first_agent + 3 * cluster.warps_per_block + index / 4),
      local(cluster.program.local_bytes * kLanes),
      program_(cluster.program),
      storage_(program_.registers.size() + kCacheLine),
      registers_(on_cache_line(storage_.data())) {
  std::ranges::copy(program_.registers, registers_);
}

void Warp::reset() {
  const int64_t threads = volume(cluster.launch.block) - int64_t{index} * kLanes;
  live_ = static_cast<Mask>(low_bits(static_cast<int>(threads)));
  active_ = 0;
  paths_ = {{0, live_, Wait::none}};
  runnable_ = true;
  polled_ = false;
  accessing_lane = -1;
  now_ = 1;
  lane_synced_ = {};
  clock.assign(cluster.agents, 0);
  progress = {};
  std::ranges::fill(local, std::byte{0xFF});
  if (program_.has_products_in_flight) {
    product_registers.assign(program_.registers.size() / kLanes + 1, {});
  }
  for (const Program::Special& special : program_.specials) {
    for (int lane = 0; lane < kLanes; ++lane) {
      registers_[special.slot + lane] = special.value(*this, lane, special.axis);
    }
  }
}

Dim3 Warp::thread_index(int lane) const {
  return unflatten(int64_t{index} * kLanes + lane, cluster.launch.block);
}

std::string Warp::describe(const Instruction& instruction, int lane,
                           const std::string& problem) const {
  return fmt::format("{}: {} (block {}, thread {} of {}{})", program_.line_of(instruction.place),
                     problem, index_text(block.index, cluster.launch.grid),
                     index_text(thread_index(lane), cluster.launch.block), program_.name,
                     program_.callers_of(instruction.place));
}

void Warp::for_each_wait(const std::function<void(const Instruction&, Mask, Wait)>& visit) const {
  for (const Path& path : paths_) {
    const bool is_past_it = path.wait == Wait::barrier;
    visit(program_.code[path.pc - (is_past_it ? 1 : 0)], path.lanes, path.wait);
  }
}

bool Warp::choose_path() {
  if (active_ != 0) paths_.push_back({pc_, std::exchange(active_, 0), Wait::none});
  constexpr uint32_t kNone = ~0U;
  pc_ = limit_ = kNone;
  for (const Path& path : paths_) {
    if (path.wait == Wait::none) pc_ = std::min(pc_, path.pc);
  }
  std::erase_if(paths_, [&](const Path& path) {
    if (path.wait != Wait::none) return false;
    if (path.pc == pc_) {
      active_ |= path.lanes;
    } else {
      limit_ = std::min(limit_, path.pc);
    }
    return path.pc == pc_;
  });
  return pc_ != kNone;
}

template <bool kCounts>
void Warp::run_path() {
  const Instruction* const code = program_.code.data();
  while (pc_ < limit_) {
    const Instruction& instruction = code[pc_++];
    const Mask lanes = active_ & (registers_[instruction.guard] ^ instruction.guard_flip);
    if (lanes == 0) continue;
    if constexpr (kCounts) {
      cluster.tally->other_flops += int64_t{instruction.flops} * std::popcount(lanes);
    }
    instruction.run(*this, instruction, lanes);
  }
}

void Warp::run() {
  paused_ = gave_way_ = false;
  turn_ends_ = cluster.steps + kStepsInATurn;
  try {
    while (!paused_ && choose_path()) {
      cluster.tally != nullptr ? run_path<true>() : run_path<false>();
    }
  } catch (const LocatedFault&) {
    throw;
  } catch (const Fault& fault) {
    const int lane = accessing_lane >= 0 ? accessing_lane : std::countr_zero(active_) % kLanes;
    throw Fault(describe(program_.code[pc_ - 1], lane, fault.what()));
  }
  if (!paused_) {
    runnable_ = false;
    gave_way_ = wake(Wait::turn);
  }
}

void Warp::set_aside(Mask lanes, uint32_t pc, Wait wait) {
  active_ &= ~lanes;
  paths_.push_back({pc, lanes, wait});
  limit_ = 0;
}

void Warp::jump(Mask lanes, uint32_t target) {
  if (target < pc_) {
    cluster.steps += pc_ - target + (polled_ ? kStepsOfAPoll : 0);
    if (cluster.steps > turn_ends_ || polled_) {
      if (cluster.steps > cluster.most_steps) {
        const auto loop = std::span(program_.code).subspan(target, pc_ - target);
        throw LocatedFault(
            describe(condition_of(loop), std::countr_zero(lanes), cluster.endless_text()));
      }
      cluster.polls += std::exchange(polled_, false) ? 1 : 0;
      turn_ends_ = cluster.steps + kStepsInATurn;
      return set_aside(lanes, target, Wait::turn);
    }
  }
  if (lanes != active_) return set_aside(lanes, target, Wait::none);
  pc_ = target;
}

void Warp::exit(Mask lanes) {
  if (progress.last_product_time > clock[products_agent]) {
    throw Fault(fmt::format("the thread ends with the wgmma at {} in flight; a wait is missing",
                            program_.line_of(progress.last_product->place)));
  }
  block.note_exit(*this, lanes);
  live_ &= ~lanes;
  active_ &= ~lanes;
  limit_ = 0;
  wake(Wait::lanes);
  if (live_ == 0) cluster.note_ended(*this);
}

void Warp::retry(Mask lanes, Wait wait) { set_aside(lanes, pc_ - 1, wait); }

void Warp::hold(Wait wait) {
  set_aside(active_, pc_, wait);
  for (Path& path : paths_) path.wait = wait;
}

bool Warp::wake(Wait wait) {
  bool woke = false;
  for (Path& path : paths_) {
    if (path.wait != wait) continue;
    path.wait = Wait::none;
    woke = runnable_ = true;
    limit_ = 0;
  }
  return woke;
}

void Warp::synchronise(Mask lanes) {
  if ((live_ & ~lanes) == 0) {
    clock[agent] = now_;
  } else {
    for_each_lane(lanes, [&](int lane) { lane_synced_[lane] = now_; });
  }
  ++now_;
}

void Warp::release(Clock& into) {
  join(into, clock);
  into[agent] = now_++;
}

std::span<const Warp::Party> Warp::meet(const Instruction& instruction, Mask lanes, Mask needed) {
  parties_.assign(1, {&instruction, lanes});
  Mask present = lanes;
  if ((needed & live_ & ~lanes) != 0) {
    const auto is_party = [&](const Path& path) {
      return path.wait == Wait::lanes && (path.lanes & needed) != 0 &&
             program_.code[path.pc].run == instruction.run;
    };
    for (const Path& path : paths_) present |= is_party(path) ? path.lanes : 0;
    if ((needed & live_ & ~present) != 0) {
      retry(lanes, Wait::lanes);
      return {};
    }
    for (Path& path : paths_) {
      if (!is_party(path)) continue;
      parties_.push_back({&program_.code[path.pc], path.lanes});
      path = {path.pc + 1, path.lanes, Wait::none};
    }
    limit_ = 0;
  }
  synchronise(present);
  return parties_;
}

bool Warp::converge(const Instruction& instruction, Mask lanes) {
  if (lanes == kAllLanes) {
    synchronise(lanes);
    return true;
  }
  if (live_ != kAllLanes) {
    throw Fault(fmt::format("this needs all 32 lanes of a warp, and {} have ended or never began",
                            std::popcount(~live_)));
  }
  const std::span<const Party> parties = meet(instruction, lanes, kAllLanes);
  for (const Party& party : parties) {
    if (party.instruction == &instruction) continue;
    throw Fault("a warp diverged between this instruction and the one at " +
                program_.line_of(party.instruction->place));
  }
  return !parties.empty();
}

}  // namespace plumbline::emulator
