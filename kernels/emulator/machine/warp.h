#pragma once

#include <array>
#include <bit>
#include <cstring>
#include <span>
#include <type_traits>
#include <vector>

#include "kernels/emulator/machine/clock.h"
#include "kernels/emulator/machine/shared_memory.h"

namespace plumbline::emulator {

struct Block;
class Cluster;

template <class Visit>
[[gnu::always_inline]] inline void for_each_lane(Mask lanes, Visit visit) {
  for (; lanes != 0; lanes &= lanes - 1) visit(std::countr_zero(lanes));
}

template <class T>
using Word = std::conditional_t<sizeof(T) == 8, uint64_t, uint32_t>;

// Lanes that diverge become paths. The one that is furthest behind runs, so they join again where
// their code does.
class Warp {
 public:
  enum class Wait : uint8_t { none, turn, lanes, barrier, cluster, mbarrier, warpgroup };

  // Lanes that have come to an instruction.
  struct Party {
    const Instruction* instruction;
    Mask lanes;
  };

  // What is known of a register that some wgmma uses.
  struct ProductRegister {
    uint32_t busy_until = 0;  // a time of the warpgroup's products
    uint32_t place = 0;       // of that wgmma
    uint32_t written_at_fence = ~0U;
    bool is_result = false;
  };

  Warp(Cluster& cluster, Block& block, int index);
  void reset();
  // Until it ends, blocks or gives way. Throws Fault with the line and the thread.
  void run();

  bool can_run() const { return runnable_; }
  bool has_ended() const { return live_ == 0; }
  bool gave_way() const { return gave_way_; }
  Mask live() const { return live_; }
  // For a report: each waiting path's instruction, lanes and reason.
  void for_each_wait(const std::function<void(const Instruction&, Mask, Wait)>& visit) const;
  // The problem, between its line and its thread.
  std::string describe(const Instruction& instruction, int lane, const std::string& problem) const;
  Dim3 thread_index(int lane) const;

  template <class W>
  W* words(Slot slot) {
    return reinterpret_cast<W*>(&registers_[slot]);
  }
  Mask predicate(Slot slot) const { return registers_[slot]; }
  void set_predicate(Slot slot, Mask lanes, Mask value) {
    registers_[slot] = (registers_[slot] & ~lanes) | (value & lanes);
  }

  template <class T>
  T get(Slot slot, int lane) {
    if constexpr (std::is_same_v<T, bool>) {
      return (predicate(slot) & kLaneBits[lane]) != 0;
    } else if constexpr (std::is_floating_point_v<T>) {
      return std::bit_cast<T>(words<Word<T>>(slot)[lane]);
    } else {
      return static_cast<T>(words<Word<T>>(slot)[lane]);
    }
  }
  // For a width that is known only at run time.
  uint64_t get_bits(Type type, Slot slot, int lane) {
    return bits_of(type) == 64 ? get<uint64_t>(slot, lane) : get<uint32_t>(slot, lane);
  }
  void set_bits(Type type, Slot slot, int lane, uint64_t bits) {
    if (bits_of(type) == 64) {
      words<uint64_t>(slot)[lane] = bits;
    } else {
      words<uint32_t>(slot)[lane] = static_cast<uint32_t>(bits);
    }
  }

  // Control, for handlers. `lanes` are among those that run.
  void jump(Mask lanes, uint32_t target);
  void exit(Mask lanes);
  // Sets the lanes aside until wake(), and then has them repeat the instruction.
  void retry(Mask lanes, Wait wait);
  // After meet(): holds the whole warp until wake().
  void hold(Wait wait);
  bool wake(Wait wait);
  // Lets the schedule choose again.
  void pause() { limit_ = 0, paused_ = true; }
  // The running lanes may be waiting for other threads in a loop.
  void note_poll() { polled_ = true; }

  // For an instruction that `needed` lanes execute together. It is empty until all that have not
  // ended have come to one of its kind, and then says where each is; they all go on after it.
  std::span<const Party> meet(const Instruction& instruction, Mask lanes, Mask needed);
  // The same for an .aligned instruction, which all 32 lanes must reach at one place.
  bool converge(const Instruction& instruction, Mask lanes);

  // Ordering, for the search for races.
  void release(Clock& into);
  void acquire(const Clock& from) { join(clock, from); }
  Actor actor(const Instruction& instruction, int lane) const {
    const uint32_t thread = agent * kLanes + lane;
    return {{now_, thread, instruction.site}, thread, lane_synced_[lane], clock.data()};
  }
  Actor actor(const Instruction& instruction, int lane, uint32_t as_agent, uint32_t time) const {
    Actor issuer = actor(instruction, lane);
    issuer.stamp = {time, as_agent * kLanes, instruction.site};
    return issuer;
  }

  static constexpr std::array<Mask, kLanes> kLaneBits = [] {
    std::array<Mask, kLanes> bits{};
    for (int lane = 0; lane < kLanes; ++lane) bits[lane] = Mask{1} << lane;
    return bits;
  }();

  Cluster& cluster;
  Block& block;
  const int index;  // in its block
  const uint32_t agent, copies_agent, bulk_agent, products_agent;
  Clock clock;
  std::vector<std::byte> local;  // each lane's frame in turn
  int accessing_lane = -1;       // whom a fault is laid on

  // What is kept for one block only.
  struct Progress {
    CommitGroups copies, bulk_stores;
    uint32_t committed_products = 0;
    uint32_t product_fences = 0;
    bool fenced_since_wait = false;
    const Instruction* last_product = nullptr;
    uint32_t last_product_time = 0;
    uint32_t cluster_arrivals = 0;
    bool wait_timed_out = false;
    // Of lanes that stored, or used shared memory, since their last barrier.
    Mask worked = 0;
    std::vector<Party> at_barrier;
  } progress;
  std::vector<ProductRegister> product_registers;  // by slot / kLanes

 private:
  struct Path {
    uint32_t pc;
    Mask lanes;
    Wait wait;
  };

  bool choose_path();
  template <bool kCounts>
  void run_path();
  void set_aside(Mask lanes, uint32_t pc, Wait wait);
  void synchronise(Mask lanes);

  const Program& program_;
  std::vector<uint32_t> storage_;
  uint32_t* registers_;
  Mask live_ = 0, active_ = 0;
  uint32_t pc_ = 0;
  uint32_t limit_ = 0;  // the next path's pc, or 0 to stop
  std::vector<Path> paths_;
  std::vector<Party> parties_;
  bool runnable_ = false, paused_ = false, gave_way_ = false, polled_ = false;
  int64_t turn_ends_ = 0;
  uint32_t now_ = 1;
  std::array<uint32_t, kLanes> lane_synced_{};
};

}  // namespace plumbline::emulator
