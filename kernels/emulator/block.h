#pragma once

#include <array>
#include <deque>
#include <functional>
#include <map>
#include <string>
#include <vector>

#include "kernels/cuda/runtime.h"
#include "kernels/emulator/fiber.h"
#include "kernels/emulator/memory.h"
#include "kernels/emulator/ptx_models.h"
#include "kernels/emulator/schedule.h"

namespace plumbline::cuda::emulator {

struct ChunkCopy {
  SharedAddress to;
  Bytes16 data;
};

// Asynchronous work in commit groups. It takes effect as late as the hardware may do it: at a wait.
template <class Item>
struct CommitQueue {
  std::vector<Item> items;
  std::vector<size_t> group_ends;

  void commit() { group_ends.push_back(items.size()); }
  // How many items a wait completes if it leaves the latest `pending` groups.
  size_t due(size_t pending) const {
    return group_ends.size() > pending ? group_ends[group_ends.size() - pending - 1] : 0;
  }
  void retire(size_t pending) {
    if (group_ends.size() <= pending) return;
    const size_t count = due(pending);
    items.erase(items.begin(), items.begin() + count);
    group_ends.erase(group_ends.begin(), group_ends.end() - pending);
    for (size_t& end : group_ends) end -= count;
  }
  void clear() {
    items.clear();
    group_ends.clear();
  }
};

struct Thread {
  Fiber fiber;
  int index = 0;
  const char* waits_at = nullptr;  // null once it has ended
  CommitQueue<ChunkCopy> copies;
  CommitQueue<WarpgroupProduct> products;
  bool products_fenced = false;
  bool awaited_previous_kernel = false;
};

struct NamedBarrier {
  int arrived = 0;
  std::vector<int> waiting;
};

struct MemoryBarrier {
  int arrivals = 0;  // of each phase
  int missing_arrivals = 0;
  int missing_bytes = 0;
  int parity = 0;
  std::vector<ChunkCopy> copies;
  std::vector<int> waiting;
};

// Runs one thread block at a time, each CUDA thread on a fiber. The models keep their state here.
class Block {
 public:
  // Throws Fault, naming the block and the thread.
  void run(const std::function<void()>& kernel, const Grid& grid, int index, Schedule schedule);

  // The rest is for code on a fiber.
  static Block& current() { return *running_block; }
  Thread& thread() { return *thread_; }
  Thread& lane(int lane) { return threads_[thread_->index / kWarpLanes * kWarpLanes + lane]; }
  const Grid& grid() const { return grid_; }
  int index() const { return index_; }

  // Lets others run until this thread is woken.
  void suspend(const char* waits_at);
  // Lets others run, if the schedule prefers them.
  void give_way();
  // Empties the list.
  void wake(std::vector<int>& threads);

  // A warp-wide instruction: the last lane to come calls action(operands_of), once for them all.
  template <class Operands, class Action>
  void across_warp(const char* instruction, Operands& operands, Action action) {
    if (const Warp* warp = join_warp(instruction, &operands)) {
      action([&](int lane) -> Operands& { return *static_cast<Operands*>(warp->operands[lane]); });
    }
    suspend(instruction);
  }

  SharedMemory shared;
  std::array<NamedBarrier, 16> named_barriers;
  std::map<SharedAddress, MemoryBarrier> memory_barriers;
  Counters counters;

 private:
  struct Warp {
    uint32_t ready = ~0U;
    int joined = 0;
    const char* instruction = nullptr;
    std::array<void*, kWarpLanes> operands{};
  };

  static void thread_main();
  const Warp* join_warp(const char* instruction, void* operands);
  int next_warp(Schedule schedule, int previous) const;
  void step(int warp, bool lanes_reversed);
  void check_ending() const;

  static inline Block* running_block = nullptr;

  const std::function<void()>* kernel_ = nullptr;
  Grid grid_;
  int index_ = 0;
  std::deque<Thread> threads_;
  std::vector<Warp> warps_;
  Thread* thread_ = nullptr;
  std::string fault_;
};

}  // namespace plumbline::cuda::emulator
