#pragma once

#include <cstddef>
#include <cstdint>
#include <memory>
#include <vector>

#include "kernels/cuda/ptx/types.h"

namespace plumbline::cuda::emulator {

// A block's shared memory, which starts as NaN. Every access is checked for bounds, for alignment,
// and against asynchronous copies still in flight.
class SharedMemory {
 public:
  // As on the hardware, where the first kilobyte is the system's.
  static constexpr SharedAddress kBase = 1024;
  // The unit of asynchronous copies, and the most that one access moves.
  static constexpr int kChunk = 16;

  void reset(int bytes, int threads);

  const std::byte* read(SharedAddress address, int bytes) const;
  void write(SharedAddress address, const void* from, int bytes, int thread);

  // A chunk is out of bounds to everyone from the start of its copy to the finish.
  void start_copy(SharedAddress address);
  void finish_copy(SharedAddress address, const void* from);

  // For wgmma, which sees an ordinary store only after its thread's proxy fence.
  const std::byte* read_async(SharedAddress address) const;
  void fence(int thread) { ++fences_[thread]; }

 private:
  struct ChunkState {
    bool in_flight = false;
    int16_t writer = -1;  // of the last ordinary store
    uint32_t writer_fences = 0;
  };

  size_t checked_offset(SharedAddress address, int bytes) const;

  std::vector<std::byte> bytes_;
  std::vector<ChunkState> chunks_;
  std::vector<uint32_t> fences_;
};

// Emulated device addresses name an allocation and an offset, and are invalid on the host. So every
// access is checked against its own allocation, and host code that dereferences a device pointer
// crashes here as it would beside a GPU.
// Its first 16 MB are filled with NaN.
std::shared_ptr<std::byte> allocate_global(int64_t bytes);

// The host memory behind a range of device addresses. Throws Fault unless one allocation holds it.
std::byte* global_bytes(const void* address, int64_t bytes);

}  // namespace plumbline::cuda::emulator
