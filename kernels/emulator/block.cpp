#include "kernels/emulator/block.h"

#include <utility>

#include "kernels/emulator/fault.h"

namespace plumbline::cuda::emulator {

void Block::run(const std::function<void()>& kernel, const Grid& grid, int index,
                Schedule schedule) {
  running_block = this;
  kernel_ = &kernel;
  grid_ = grid;
  index_ = index;
  fault_.clear();
  shared.reset(grid.shared_bytes, grid.threads);
  named_barriers = {};
  memory_barriers.clear();
  warps_.assign(grid.threads / kWarpLanes, {});
  while (std::ssize(threads_) < grid.threads) threads_.emplace_back();
  for (int i = 0; i < grid.threads; ++i) {
    Thread& thread = threads_[i];
    thread.index = i;
    thread.copies.clear();
    thread.products.clear();
    thread.products_fenced = thread.awaited_previous_kernel = false;
    thread.fiber.restart(thread_main);
  }
  ++counters.blocks;
  for (int warp = next_warp(schedule, -1); warp >= 0; warp = next_warp(schedule, warp)) {
    step(warp, schedule == Schedule::last_leads);
  }
  check_ending();
}

void Block::thread_main() {
  Block& block = current();
  try {
    (*block.kernel_)();
    if (!block.thread().products.items.empty()) throw Fault("ended with a wgmma in flight");
  } catch (const std::exception& error) {
    block.fault_ = error.what();
  }
  block.thread().waits_at = nullptr;
}

int Block::next_warp(Schedule schedule, int previous) const {
  const int count = static_cast<int>(warps_.size());
  for (int i = 0; i < count; ++i) {
    int warp = i;
    if (schedule == Schedule::in_turn) warp = (previous + 1 + i) % count;
    if (schedule == Schedule::last_leads) warp = count - 1 - i;
    if (warps_[warp].ready != 0) return warp;
  }
  return -1;
}

void Block::step(int warp, bool lanes_reversed) {
  const uint32_t ready = std::exchange(warps_[warp].ready, 0);
  for (int i = 0; i < kWarpLanes; ++i) {
    const int lane = lanes_reversed ? kWarpLanes - 1 - i : i;
    if ((ready >> lane & 1) == 0) continue;
    thread_ = &threads_[warp * kWarpLanes + lane];
    thread_->fiber.resume();
    if (!fault_.empty()) {
      throw Fault("emulated block " + std::to_string(index_) + ", thread " +
                  std::to_string(thread_->index) + ": " + fault_);
    }
  }
}

void Block::check_ending() const {
  std::map<std::string, int> stuck;
  for (int i = 0; i < grid_.threads; ++i) {
    if (threads_[i].waits_at != nullptr) ++stuck[threads_[i].waits_at];
  }
  std::string problem = stuck.empty() ? "" : "deadlock";
  for (const auto& [place, count] : stuck) {
    problem += "; " + std::to_string(count) + " threads wait at " + place;
  }
  for (const auto& [address, barrier] : memory_barriers) {
    if (problem.empty() && !barrier.copies.empty()) problem = "ended with a TMA load in flight";
  }
  if (!problem.empty()) throw Fault("emulated block " + std::to_string(index_) + ": " + problem);
}

void Block::suspend(const char* waits_at) {
  thread_->waits_at = waits_at;
  thread_->fiber.yield();
}

void Block::give_way() {
  warps_[thread_->index / kWarpLanes].ready |= 1U << thread_->index % kWarpLanes;
  suspend("nothing");
}

void Block::wake(std::vector<int>& threads) {
  for (const int thread : threads) warps_[thread / kWarpLanes].ready |= 1U << thread % kWarpLanes;
  threads.clear();
}

const Block::Warp* Block::join_warp(const char* instruction, void* operands) {
  Warp& warp = warps_[thread_->index / kWarpLanes];
  if (warp.joined > 0 && warp.instruction != instruction) {
    throw Fault(std::string("a warp diverged between ") + warp.instruction + " and " + instruction);
  }
  warp.instruction = instruction;
  warp.operands[thread_->index % kWarpLanes] = operands;
  if (++warp.joined < kWarpLanes) return nullptr;
  warp.joined = 0;
  warp.ready = ~0U;
  return &warp;
}

}  // namespace plumbline::cuda::emulator
