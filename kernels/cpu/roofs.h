#pragma once

// Loops that use one resource flat out on all of OpenMP's threads, to measure the host's roofs
// with.

#include <cstddef>
#include <cstdint>
#include <functional>
#include <string>
#include <vector>

#include "kernels/api/dtype.h"

namespace plumbline::cpu {

struct MemoryLoop {
  std::string name;
  // Moves each byte once: a copy reads the first half and writes the second. The memory is aligned
  // to 64 bytes, and its size is a multiple of 2 MiB.
  std::function<void(std::byte* memory, int64_t bytes)> run;
};

struct ArithmeticLoop {
  std::string name;
  double flops;  // per run
  std::function<void()> run;
};

std::vector<MemoryLoop> read_loops();
std::vector<MemoryLoop> copy_loops();
// One for each unit of this host that can multiply the dtype: floats with fp32 sums, or int8.
std::vector<ArithmeticLoop> arithmetic_loops(DType dtype);

}  // namespace plumbline::cpu
