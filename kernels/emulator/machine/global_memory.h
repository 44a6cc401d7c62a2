#pragma once

// A device address names an allocation and an offset, and is invalid on the host. So every access
// is checked against its own allocation however far it strays, and host code that dereferences a
// device pointer crashes here as it would beside a GPU. One thread at a time may use all this.

#include <cstddef>
#include <cstdint>
#include <functional>
#include <memory>
#include <span>
#include <string>
#include <vector>

namespace plumbline::emulator {

// The top bits of a generic address give its space.
inline constexpr uint64_t kGlobalWindow = uint64_t{1} << 62;
inline constexpr uint64_t kSharedWindow = uint64_t{1} << 61;
inline constexpr uint64_t kLocalWindow = uint64_t{1} << 60;
inline constexpr int kOffsetBits = 40;

using DevicePointer = std::shared_ptr<std::byte>;
inline uint64_t address_of(const void* pointer) { return reinterpret_cast<uint64_t>(pointer); }

// Its first 16 MB are filled, by default with NaN, and the rest is zeros. Throws std::bad_alloc.
DevicePointer allocate_global(int64_t bytes, const std::string& name = "an allocation",
                              int fill = 0xFF);
// Gives host memory a device address, with the same alignment up to 256 bytes.
DevicePointer map_global(std::span<std::byte> host, const std::string& name);
// From now on, kernels may touch only this part of its allocation.
void confine(const void* address, int64_t bytes, const std::string& name);

// Host memory that kernels may use by its own address, for as long as the result lives.
std::shared_ptr<void> pin_host(std::span<std::byte> host, const std::string& name);

// Asked about an address that nothing above explains; it may pin the memory there.
extern std::function<void(uint64_t address)> on_unknown_address;

// The host memory behind a range of device addresses. Throws Fault unless one allocation holds it.
std::byte* host_bytes(const void* address, int64_t bytes);

struct Allocation {
  uint64_t first = 0, bytes = 0;  // what kernels may touch
  std::byte* host = nullptr;      // behind `first`
  int64_t last_writer = -1;       // the number of a launch
  uint64_t whole_first = 0, whole_bytes = 0;
  std::string name;

  bool holds(uint64_t address, uint64_t count) const {
    return address - first < bytes && count <= bytes - (address - first);
  }
};

// By number. It outlives every static object that may own memory.
inline std::vector<Allocation>& allocations = *new std::vector<Allocation>;

Allocation& pinned_allocation_or_fault(uint64_t address, uint64_t bytes);

inline Allocation* numbered_allocation(uint64_t address) {
  const uint64_t number = (address - kGlobalWindow) >> kOffsetBits;
  return number < allocations.size() ? &allocations[number] : nullptr;
}

inline Allocation& allocation_for_kernel(uint64_t address, uint64_t bytes) {
  Allocation* allocation = numbered_allocation(address);
  if (allocation != nullptr && allocation->holds(address, bytes)) return *allocation;
  return pinned_allocation_or_fault(address, bytes);
}

}  // namespace plumbline::emulator
