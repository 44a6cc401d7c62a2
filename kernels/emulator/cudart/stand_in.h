#pragma once

// A stand-in for the CUDA runtime, under host code that nvcc compiled. Every call has finished when
// it returns, so streams and events order nothing.

#include <filesystem>

#include "kernels/emulator/module.h"

namespace plumbline::emulator {

// The chip that the runtime's functions describe and launch on.
void use_chip(const Chip& chip);

// No exception may cross the runtime's C interface. So the first Fault or Refusal is kept, and
// every call fails until this has thrown it.
void rethrow_failure();

// The kernel that the host knows by this address. Throws Refusal.
const Program& registered_kernel(const Chip& chip, const void* function);

// One for each source file that has been linked or loaded.
std::vector<const Module*> registered_modules(const Chip& chip);

// As dlopen, but the library's calls of the CUDA runtime come here, whether it links that
// statically or not. Its calls of NVIDIA's other libraries fail by name. Throws Refusal.
void* open_library(const std::filesystem::path& file);

}  // namespace plumbline::emulator
