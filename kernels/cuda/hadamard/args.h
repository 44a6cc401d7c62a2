#pragma once

#include "kernels/cuda/device/args.h"

namespace plumbline::cuda {

// A warp takes kWarpColumns of a row, in registers.
struct HadamardArgs {
  static constexpr int kThreads = 32;
  static constexpr int kWarpColumns = 1024;

  Rows x, out;
  int width, order;
  float factor;
};
Entry<HadamardArgs> hadamard_kernel(DType dtype);

}  // namespace plumbline::cuda
