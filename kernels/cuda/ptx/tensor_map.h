#pragma once

#include <cstddef>

namespace plumbline::cuda {

// A CUtensorMap, or the emulator's stand-in. Kernels take it as a __grid_constant__ argument.
struct alignas(64) TensorMap {
  std::byte opaque[128];
};

}  // namespace plumbline::cuda
