#include "kernels/emulator/machine/global_memory.h"

#include <fmt/format.h>
#include <sys/mman.h>

#include <algorithm>
#include <cstring>
#include <deque>
#include <list>
#include <new>

#include "kernels/emulator/errors.h"

namespace plumbline::emulator {
namespace {

// An allocation starts in the middle of its offsets, so that a wrapped offset still names it.
constexpr uint64_t kOrigin = uint64_t{1} << (kOffsetBits - 1);
// No more is touched, so that a tensor with gigabytes between its rows costs only its rows.
constexpr int64_t kPoisonedBytes = 16 << 20;
// A freed number rests this long, so that a use after free shows.
constexpr size_t kRestingNumbers = 1 << 16;

auto& resting_numbers = *new std::deque<size_t>;
auto& pinned = *new std::list<Allocation>;

DevicePointer add_allocation(std::span<std::byte> host, const std::string& name,
                             const std::function<void()>& release) {
  size_t number = allocations.size();
  if (resting_numbers.size() > kRestingNumbers) {
    number = resting_numbers.front();
    resting_numbers.pop_front();
  } else {
    allocations.emplace_back();
  }
  const uint64_t first =
      kGlobalWindow + (uint64_t{number} << kOffsetBits) + kOrigin + address_of(host.data()) % 256;
  allocations[number] = {first, host.size(), host.data(), -1, first, host.size(), name};
  return {reinterpret_cast<std::byte*>(first), [number, release](std::byte*) {
            release();
            allocations[number] = {};
            resting_numbers.push_back(number);
          }};
}

Allocation* pinned_at(uint64_t address) {
  const auto found =
      std::ranges::find_if(pinned, [&](const Allocation& each) { return each.holds(address, 1); });
  return found == pinned.end() ? nullptr : &*found;
}

[[noreturn]] void throw_overrun(const Allocation* allocation, uint64_t address, uint64_t bytes) {
  if (address >> 32 == kLocalWindow >> 32) {
    throw Fault("this needs global memory, not a thread's own; is __grid_constant__ missing?");
  }
  if (allocation == nullptr) throw Fault(fmt::format("{:#x} is not a device address", address));
  if (allocation->first == 0) throw Fault("use of global memory that has been freed");
  const auto offset = static_cast<int64_t>(address - allocation->first);
  throw Fault(fmt::format("global memory overrun: {} bytes at offset {} of {}, which has {}{}",
                          bytes, offset, allocation->name, allocation->bytes,
                          offset < -(1 << 29) ? "; a 32-bit offset may have wrapped" : ""));
}

}  // namespace

std::function<void(uint64_t address)> on_unknown_address;

DevicePointer allocate_global(int64_t bytes, const std::string& name, int fill) {
  if (bytes < 0 || static_cast<uint64_t>(bytes) >= kOrigin) throw std::bad_alloc();
  void* memory = mmap(nullptr, bytes + 1, PROT_READ | PROT_WRITE,
                      MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE, -1, 0);
  if (memory == MAP_FAILED) throw std::bad_alloc();
  if (fill != 0) std::memset(memory, fill, std::min(bytes, kPoisonedBytes));
  return add_allocation({static_cast<std::byte*>(memory), static_cast<size_t>(bytes)}, name,
                        [=] { munmap(memory, bytes + 1); });
}

DevicePointer map_global(std::span<std::byte> host, const std::string& name) {
  return add_allocation(host, name, [] {});
}

void confine(const void* address, int64_t bytes, const std::string& name) {
  std::byte* host = host_bytes(address, bytes);
  Allocation& allocation = *numbered_allocation(address_of(address));
  allocation.first = address_of(address);
  allocation.bytes = bytes;
  allocation.host = host;
  allocation.name = name;
}

std::shared_ptr<void> pin_host(std::span<std::byte> host, const std::string& name) {
  pinned.push_front(
      {.first = address_of(host.data()), .bytes = host.size(), .host = host.data(), .name = name});
  return {host.data(), [entry = pinned.begin()](void*) { pinned.erase(entry); }};
}

std::byte* host_bytes(const void* address, int64_t bytes) {
  const uint64_t at = address_of(address);
  const Allocation* allocation = numbered_allocation(at);
  if (allocation == nullptr ||
      !Allocation{allocation->whole_first, allocation->whole_bytes + 1}.holds(at, bytes + 1)) {
    throw_overrun(allocation, at, bytes);
  }
  return allocation->host + static_cast<int64_t>(at - allocation->first);
}

Allocation& pinned_allocation_or_fault(uint64_t address, uint64_t bytes) {
  Allocation* allocation = numbered_allocation(address);
  if (allocation == nullptr) {
    if (pinned_at(address) == nullptr && on_unknown_address) on_unknown_address(address);
    allocation = pinned_at(address);
  }
  if (allocation == nullptr || !allocation->holds(address, bytes)) {
    throw_overrun(allocation, address, bytes);
  }
  return *allocation;
}

}  // namespace plumbline::emulator
