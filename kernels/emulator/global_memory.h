#pragma once

// Emulated device addresses name an allocation and an offset, and are invalid on the host. So every
// access is checked against its own allocation, and host code that dereferences a device pointer
// crashes here as it would beside a GPU.

#include <cstddef>
#include <cstdint>
#include <memory>

namespace plumbline::cuda::emulator {

// Its first 16 MB are filled with NaN.
std::shared_ptr<std::byte> allocate_global(int64_t bytes);

// The host memory behind a range of device addresses. Throws Fault unless one allocation holds it.
std::byte* global_bytes(const void* address, int64_t bytes);

}  // namespace plumbline::cuda::emulator
