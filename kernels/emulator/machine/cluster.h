#pragma once

#include <deque>
#include <string>
#include <vector>

#include "kernels/emulator/errors.h"
#include "kernels/emulator/launch.h"
#include "kernels/emulator/machine/block.h"
#include "kernels/emulator/machine/tally.h"

namespace plumbline::emulator {

// A fault that names its own line, which is not the running instruction's.
class LocatedFault : public Fault {
 public:
  using Fault::Fault;
};

Dim3 unflatten(int64_t index, const Dim3& extent);
// "7", or "(7, 2)" if the extent has two axes.
std::string index_text(const Dim3& index, const Dim3& extent);

// Blocks that run together, and the scheduler of their warps. Without clusters, that is one block.
class Cluster {
 public:
  Cluster(const Chip& chip, const Program& program, const Launch& launch, int64_t launch_number,
          Tally* tally);
  Cluster(const Cluster&) = delete;
  Cluster& operator=(const Cluster&) = delete;

  void start(int64_t index_in_grid);
  // Returns false if it seems to wait for other clusters, and can be resumed later.
  bool resume();

  // Splits a shared::cluster address. Its top byte is 0 for the block's own, or else a rank plus 1.
  Block& owner(Block& from, uint32_t& address) {
    return address >> 24 == 0 ? from : other_owner(from, address);
  }
  void arrive(Warp& warp);
  bool has_opened_for(Warp& warp);
  void note_ended(Warp& warp);
  // Before a store of up to 16 bytes, while `can_repeat`.
  void note_store(std::byte* at, uint32_t bytes);

  // Its time is 1 once that kernel has ended.
  int previous_kernel_agent() const { return agents - 1; }
  std::string thread_name(uint32_t who) const;
  std::string endless_text() const;

  const Chip& chip;
  const Program& program;
  const Launch& launch;
  const int64_t launch_number;
  Tally* tally;
  const int warps_per_block, agents_per_block, agents;
  const int64_t most_steps;

  Dim3 index{};
  int64_t steps = 0;   // about the instructions run in loops
  int64_t polls = 0;   // turns given up while watching memory
  int64_t events = 0;  // changes of any barrier
  Clock flags;         // what atomics and fences have published
  UndefinedReads undefined;
  bool can_repeat = false;  // its stores can be undone, and no other cluster has run meanwhile
  bool is_repeat = false;

 private:
  // A store to global memory, with what it replaced.
  struct Overwritten {
    std::byte* at;
    uint32_t bytes;
    std::array<std::byte, 16> before;
  };

  void reset();
  bool run_warps();
  Warp* next_warp(bool in_turn);
  bool time_out_waits();
  Block& other_owner(Block& from, uint32_t& address);
  void open_if_complete();
  [[noreturn]] void throw_deadlock() const;
  void blame_undefined_reads(const std::string& outcome);

  std::deque<Block> blocks_;
  std::vector<Warp*> warps_;
  std::vector<Overwritten> overwritten_;
  Schedule schedule_ = Schedule::in_turn;
  size_t last_ = 0;
  int live_warps_ = 0;
  int64_t events_at_timeout_ = 0, idle_timeouts_ = 0;
  int arrived_ = 0;
  uint32_t openings_ = 0;
  Clock gathering_, opened_;
};

}  // namespace plumbline::emulator
