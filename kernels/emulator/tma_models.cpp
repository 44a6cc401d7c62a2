// The software models of ptx/tma.cuh. An emulated TensorMap holds its TensorMapLayout as it is.

#include "kernels/emulator/block.h"
#include "kernels/emulator/fault.h"
#include "kernels/emulator/fragments.h"

namespace plumbline::cuda {
namespace {

using emulator::Block;
using emulator::Fault;
using emulator::MemoryBarrier;

MemoryBarrier& barrier_at(SharedAddress address) {
  auto& barriers = Block::current().memory_barriers;
  const auto found = barriers.find(address);
  if (found == barriers.end()) throw Fault("an mbarrier is used before it is initialised");
  return found->second;
}

void end_phase_if_complete(MemoryBarrier& barrier) {
  if (barrier.missing_arrivals != 0 || barrier.missing_bytes != 0) return;
  barrier.parity ^= 1;
  barrier.missing_arrivals = barrier.arrivals;
}

// Loads land only when a thread waits for them, and no more of them than the barrier expects.
void deliver(MemoryBarrier& barrier) {
  while (barrier.missing_bytes > 0 && !barrier.copies.empty()) {
    Block::current().shared.finish_copy(barrier.copies.back().to, &barrier.copies.back().data);
    barrier.copies.pop_back();
    barrier.missing_bytes -= sizeof(Bytes16);
  }
  end_phase_if_complete(barrier);
}

}  // namespace

void mbarrier_init(SharedAddress barrier, int arrivals) {
  store_shared(barrier, ~uint64_t{0});
  Block::current().memory_barriers[barrier] = {.arrivals = arrivals, .missing_arrivals = arrivals};
}

void mbarrier_arrive(SharedAddress barrier) { mbarrier_arrive_expecting(barrier, 0); }

void mbarrier_arrive_expecting(SharedAddress barrier, int bytes) {
  MemoryBarrier& state = barrier_at(barrier);
  if (state.missing_arrivals == 0) throw Fault("too many arrivals in one phase of an mbarrier");
  --state.missing_arrivals;
  state.missing_bytes += bytes;
  end_phase_if_complete(state);
  Block::current().wake(state.waiting);
  // A producer that this frees may refill the buffer at once, which shows a release made too early.
  Block::current().give_way();
}

void mbarrier_wait(SharedAddress barrier, int parity) {
  MemoryBarrier& state = barrier_at(barrier);
  while (state.parity == parity) {
    deliver(state);
    if (state.parity != parity) break;
    state.waiting.push_back(thread_index());
    Block::current().suspend("an mbarrier");
  }
}

void fence_async_proxy() { Block::current().shared.fence(thread_index()); }

void tma_load(SharedAddress to, const TensorMap& map, SharedAddress barrier, int column, int row,
              int head, int batch) {
  if (to % 1024 != 0) throw Fault("a swizzled TMA box must be aligned to 1024 bytes");
  TensorMapLayout layout;
  std::memcpy(&layout, map.opaque, sizeof(layout));
  MemoryBarrier& state = barrier_at(barrier);
  for (int chunk = 0; chunk < static_cast<int>(layout.box_rows) * 8; ++chunk) {
    // Negative coordinates become huge, and so fall outside too.
    const std::array<uint64_t, 4> at = {static_cast<uint64_t>(column + chunk % 8 * 8),
                                        static_cast<uint64_t>(row + chunk / 8),
                                        static_cast<uint64_t>(head), static_cast<uint64_t>(batch)};
    bool inside = true;
    uint64_t offset = 0;
    for (int axis = 0; axis < 4; ++axis) {
      inside = inside && at[axis] < layout.sizes[axis];
      offset += at[axis] * (axis == 0 ? sizeof(Half) : layout.byte_strides[axis - 1]);
    }
    emulator::ChunkCopy copy = {emulator::swizzle_128(to + chunk * 16), {}};
    if (inside) copy.data = load(static_cast<const Bytes16*>(layout.data) + offset / 16);
    Block::current().shared.start_copy(copy.to);
    state.copies.push_back(copy);
  }
  Block::current().wake(state.waiting);
}

}  // namespace plumbline::cuda
