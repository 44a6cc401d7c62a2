// The software models of ptx/threads.cuh and ptx/memory.cuh.

#include "kernels/emulator/block.h"
#include "kernels/emulator/fault.h"
#include "kernels/emulator/memory.h"

namespace plumbline::cuda {

using emulator::Block;

int thread_index() { return Block::current().thread().index; }
int block_index() { return Block::current().index(); }
int block_threads() { return Block::current().grid().threads; }
int grid_blocks() { return static_cast<int>(Block::current().grid().blocks); }

int warp_index() {
  sync_warp();
  return thread_index() / kWarpLanes;
}

uint32_t emulator::shuffle_xor(uint32_t value, int lane_mask) {
  struct {
    uint32_t given;
    int lane_mask;
    uint32_t received;
  } mine = {value, lane_mask, 0};
  Block::current().across_warp("a shuffle", mine, [](auto of) {
    for (int lane = 0; lane < kWarpLanes; ++lane) {
      of(lane).received = of((lane ^ of(lane).lane_mask) % kWarpLanes).given;
    }
  });
  return mine.received;
}

void sync_warp() {
  int nothing = 0;
  Block::current().across_warp("a warp barrier", nothing, [](auto) {});
}

void sync_block() { barrier_sync(0, block_threads()); }

void barrier_arrive(int id, int threads) {
  Block& block = Block::current();
  emulator::NamedBarrier& barrier = block.named_barriers.at(id);
  if (++barrier.arrived < threads) return;
  barrier.arrived = 0;
  block.wake(barrier.waiting);
}

void barrier_sync(int id, int threads) {
  Block& block = Block::current();
  block.named_barriers.at(id).waiting.push_back(thread_index());
  barrier_arrive(id, threads);
  block.suspend(id == 0 ? "the block's barrier" : "a named barrier");
}

void await_previous_kernel() { Block::current().thread().awaited_previous_kernel = true; }

std::byte* emulator::global_word(const void* address, int bytes) {
  if ((reinterpret_cast<uintptr_t>(address) & (bytes - 1)) != 0) {
    throw Fault("misaligned access of " + std::to_string(bytes) + " bytes to global memory");
  }
  Block& block = Block::current();
  if (block.grid().starts_early && !block.thread().awaited_previous_kernel) {
    throw Fault("touches global memory while the previous kernel may still run");
  }
  return global_bytes(address, bytes);
}

SharedAddress shared_base() { return emulator::SharedMemory::kBase; }

void emulator::read_shared(void* to, SharedAddress address, int bytes) {
  std::memcpy(to, Block::current().shared.read(address, bytes), bytes);
}

void emulator::write_shared(SharedAddress address, const void* from, int bytes) {
  Block::current().shared.write(address, from, bytes, thread_index());
}

void copy_async(SharedAddress to, const void* from, bool present) {
  Block& block = Block::current();
  block.shared.start_copy(to);
  block.thread().copies.items.push_back(
      {to, present ? load(static_cast<const Bytes16*>(from)) : Bytes16{}});
}

void commit_copies() { Block::current().thread().copies.commit(); }

void emulator::await_copies(int pending) {
  Block& block = Block::current();
  CommitQueue<ChunkCopy>& copies = block.thread().copies;
  for (size_t i = 0; i < copies.due(pending); ++i) {
    block.shared.finish_copy(copies.items[i].to, &copies.items[i].data);
  }
  copies.retire(pending);
}

}  // namespace plumbline::cuda
