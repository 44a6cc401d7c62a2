#include <fmt/format.h>

#include <cstring>

#include "kernels/emulator/cudart/api.h"
#include "kernels/emulator/machine/global_memory.h"

namespace plumbline::emulator {
namespace {

auto& owned_by_address = *new std::map<const void*, std::shared_ptr<void>>;

void* keep(const std::shared_ptr<void>& memory) {
  return (owned_by_address[memory.get()] = memory).get();
}

bool is_on_device(const void* address) { return address_of(address) >= kGlobalWindow; }

// Managed and pinned memory have one address for both sides.
void* allocate_for_both(int64_t bytes) {
  const DevicePointer memory = allocate_global(bytes);
  std::byte* host = host_bytes(memory.get(), bytes);
  const auto pin = pin_host({host, static_cast<size_t>(bytes)}, "managed or pinned memory");
  return keep({host, [memory, pin](void*) {}});
}

void release(const void* memory) {
  if (memory != nullptr && owned_by_address.erase(memory) == 0) {
    throw Fault("memory is freed twice, or was not allocated by the CUDA runtime");
  }
}

std::byte* reachable(const char* function, const void* address, int64_t bytes) {
  if (!is_on_device(address)) return static_cast<std::byte*>(const_cast<void*>(address));
  try {
    return host_bytes(address, bytes);
  } catch (const Fault& fault) {
    throw Fault(fmt::format("{}: {}", function, fault.what()));
  }
}

void copy_bytes(void* to, const void* from, int64_t bytes) {
  if (bytes == 0) return;
  std::memmove(reachable("cudaMemcpy", to, bytes), reachable("cudaMemcpy", from, bytes), bytes);
}

void set_bytes(void* to, int value, int64_t bytes) {
  if (bytes != 0) std::memset(reachable("cudaMemset", to, bytes), value, bytes);
}

void add_allocating_functions(RuntimeFunctions& functions) {
  functions.add("cudaMalloc cudaMallocAsync", [](void** memory, int64_t bytes) {
    *memory = keep(allocate_global(bytes, "an allocation of cudaMalloc"));
  });
  functions.add("cudaMallocManaged cudaMallocHost cudaHostAlloc",
                [](void** memory, int64_t bytes) { *memory = allocate_for_both(bytes); });
  functions.add("cudaHostRegister", [](std::byte* host, size_t bytes) {
    keep(pin_host({host, bytes}, "registered host memory"));
  });
  functions.add("cudaFree cudaFreeAsync cudaFreeHost cudaHostUnregister",
                [](void* memory) { release(memory); });
  functions.add("cudaHostGetDevicePointer", [](void** device, void* host) { *device = host; });
  functions.add("cudaPointerGetAttributes", [](cudaPointerAttributes* attributes, void* address) {
    const bool on_device = is_on_device(address);
    attributes->type = on_device ? cudaMemoryTypeDevice : cudaMemoryTypeUnregistered;
    attributes->device = 0;
    attributes->devicePointer = on_device ? address : nullptr;
    attributes->hostPointer = on_device ? nullptr : address;
  });
}

}  // namespace

void add_memory_functions(RuntimeFunctions& functions) {
  add_allocating_functions(functions);
  functions.add("cudaMemcpy cudaMemcpyAsync",
                [](void* to, const void* from, int64_t bytes) { copy_bytes(to, from, bytes); });
  functions.add("cudaMemset cudaMemsetAsync",
                [](void* to, int value, int64_t bytes) { set_bytes(to, value, bytes); });
  functions.add("cudaMemcpy2D cudaMemcpy2DAsync",
                [](char* to, int64_t to_pitch, const char* from, int64_t from_pitch, int64_t bytes,
                   int64_t rows) {
                  for (int64_t row = 0; row < rows; ++row) {
                    copy_bytes(to + row * to_pitch, from + row * from_pitch, bytes);
                  }
                });
  functions.add("cudaMemset2D cudaMemset2DAsync",
                [](char* to, int64_t pitch, int value, int64_t bytes, int64_t rows) {
                  for (int64_t row = 0; row < rows; ++row)
                    set_bytes(to + row * pitch, value, bytes);
                });
  functions.add("cudaMemcpyToSymbol cudaMemcpyToSymbolAsync",
                [](const void* symbol, const void* from, int64_t bytes, size_t offset) {
                  copy_bytes(registered_variable(symbol).address + offset, from, bytes);
                });
  functions.add("cudaMemcpyFromSymbol cudaMemcpyFromSymbolAsync",
                [](void* to, const void* symbol, int64_t bytes, size_t offset) {
                  copy_bytes(to, registered_variable(symbol).address + offset, bytes);
                });
  functions.add("cudaGetSymbolAddress", [](void** address, const void* symbol) {
    *address = registered_variable(symbol).address;
  });
  functions.add("cudaGetSymbolSize", [](size_t* bytes, const void* symbol) {
    *bytes = registered_variable(symbol).bytes;
  });
}

}  // namespace plumbline::emulator
