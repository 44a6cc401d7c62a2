#include <sys/mman.h>

#include <algorithm>
#include <cstring>
#include <new>
#include <span>
#include <string>
#include <utility>
#include <vector>

#include "kernels/emulator/fault.h"
#include "kernels/emulator/memory.h"

namespace plumbline::cuda::emulator {
namespace {

// An address is: the tag, 26 bits of allocation number, 36 bits of offset.
constexpr int kOffsetBits = 36;
constexpr uintptr_t kOffsets = uintptr_t{1} << kOffsetBits;
constexpr uintptr_t kDeviceTag = uintptr_t{1} << 62;
// An allocation starts this far into its offsets, so that an underrun still names it.
constexpr int64_t kOrigin = 1 << 30;
// No more is touched, so that a tensor with gigabytes between its rows costs only its rows.
constexpr int64_t kPoisonedBytes = 16 << 20;

// Numbers are never reused, and the table outlives every static object that may own a buffer.
auto& allocations = *new std::vector<std::span<std::byte>>;

}  // namespace

std::shared_ptr<std::byte> allocate_global(int64_t bytes) {
  const size_t number = allocations.size();
  if (bytes < 0 || bytes > int64_t{kOffsets} - kOrigin || number == kDeviceTag / kOffsets) {
    throw std::bad_alloc();
  }
  void* memory = mmap(nullptr, bytes + 1, PROT_READ | PROT_WRITE,
                      MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE, -1, 0);
  if (memory == MAP_FAILED) throw std::bad_alloc();
  std::memset(memory, 0xFF, std::min(bytes, kPoisonedBytes));
  allocations.emplace_back(static_cast<std::byte*>(memory), bytes);
  return {reinterpret_cast<std::byte*>(kDeviceTag + number * kOffsets + kOrigin),
          [number, bytes](std::byte*) {
            munmap(std::exchange(allocations[number], {}).data(), bytes + 1);
          }};
}

std::byte* global_bytes(const void* address, int64_t bytes) {
  const uintptr_t untagged = reinterpret_cast<uintptr_t>(address) - kDeviceTag;
  if (untagged / kOffsets >= allocations.size()) throw Fault("not a device address");
  const std::span<std::byte> allocation = allocations[untagged / kOffsets];
  const int64_t offset = static_cast<int64_t>(untagged % kOffsets) - kOrigin;
  if (offset < 0 || offset + bytes > std::ssize(allocation)) {
    throw Fault("global memory overrun: " + std::to_string(bytes) + " bytes at offset " +
                std::to_string(offset) + " of an allocation of " +
                std::to_string(allocation.size()));
  }
  return allocation.data() + offset;
}

}  // namespace plumbline::cuda::emulator
