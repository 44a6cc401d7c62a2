#pragma once

#include "kernels/emulator/instructions/accessor.h"

namespace plumbline::emulator {

// A valid mbarrier, and the block whose shared memory it is in.
struct FoundBarrier {
  Block& block;
  MemoryBarrier& state;

  // For the writes of a load that it tracks.
  Actor load_actor(const Warp& warp, const Instruction& instruction, int lane) const;
  // After the load has written them.
  void complete_bytes(const Instruction& load, int64_t bytes) const;
};

// The instruction's `strong_site` stands for its use of the barrier.
FoundBarrier find_barrier(Warp& warp, const Instruction& instruction, int lane, uint32_t address);

}  // namespace plumbline::emulator
