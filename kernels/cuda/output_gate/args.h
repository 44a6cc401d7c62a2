#pragma once

#include "kernels/cuda/device/args.h"

namespace plumbline::cuda {

struct OutputGateArgs {
  static constexpr int kThreads = 128;

  Rows x, gate, out;
  const void* weight;  // optional
  int rows, heads, chunks;
  int row_threads;  // a power of two, within a warp
  float eps;
  bool sigmoid, uniform;  // the last: a head has one gate
};

Entry<OutputGateArgs> output_gate_kernel(DType dtype, bool wide);

}  // namespace plumbline::cuda
