#pragma once

#include <cstddef>

namespace plumbline::cuda {

// A CUtensorMap. Kernels take it as a __grid_constant__ argument.
struct alignas(64) TensorMap {
  std::byte opaque[128];
};

}  // namespace plumbline::cuda
