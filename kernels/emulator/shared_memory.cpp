#include <cstring>
#include <string>

#include "kernels/emulator/fault.h"
#include "kernels/emulator/memory.h"

namespace plumbline::cuda::emulator {
namespace {

[[noreturn]] void shared_fault(const char* problem, SharedAddress address) {
  throw Fault(std::string(problem) + ", at shared offset " +
              std::to_string(int64_t{address} - SharedMemory::kBase));
}

}  // namespace

void SharedMemory::reset(int bytes, int threads) {
  bytes_.assign(bytes, std::byte{0xFF});
  chunks_.assign(bytes / kChunk + 1, {});
  fences_.assign(threads, 0);
}

size_t SharedMemory::checked_offset(SharedAddress address, int bytes) const {
  const size_t offset = address - kBase;
  if (offset + bytes > bytes_.size()) shared_fault("shared memory overrun", address);
  if ((address & (bytes - 1)) != 0) shared_fault("misaligned access", address);
  if (chunks_[offset / kChunk].in_flight) {
    shared_fault("race with an asynchronous copy: a wait or a barrier is missing", address);
  }
  return offset;
}

const std::byte* SharedMemory::read(SharedAddress address, int bytes) const {
  return &bytes_[checked_offset(address, bytes)];
}

void SharedMemory::write(SharedAddress address, const void* from, int bytes, int thread) {
  const size_t offset = checked_offset(address, bytes);
  std::memcpy(&bytes_[offset], from, bytes);
  chunks_[offset / kChunk] = {false, static_cast<int16_t>(thread), fences_[thread]};
}

void SharedMemory::start_copy(SharedAddress address) {
  chunks_[checked_offset(address, kChunk) / kChunk] = {.in_flight = true};
}

void SharedMemory::finish_copy(SharedAddress address, const void* from) {
  std::memcpy(&bytes_[address - kBase], from, kChunk);
  chunks_[(address - kBase) / kChunk].in_flight = false;
}

const std::byte* SharedMemory::read_async(SharedAddress address) const {
  const size_t offset = checked_offset(address, kChunk);
  const ChunkState& chunk = chunks_[offset / kChunk];
  if (chunk.writer >= 0 && chunk.writer_fences == fences_[chunk.writer]) {
    shared_fault("wgmma reads a store with no proxy fence after it", address);
  }
  return &bytes_[offset];
}

}  // namespace plumbline::cuda::emulator
