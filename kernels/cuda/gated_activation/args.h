#pragma once

#include "kernels/api/activation.h"
#include "kernels/cuda/device/args.h"

namespace plumbline::cuda {

// out = activation(a) * b, or a + b
struct ElementwiseArgs {
  Rows a, b, out;
  ChunkGrid grid;
  bool add;
  Activation activation;
  bool without_b = false;
};
Entry<ElementwiseArgs> elementwise_kernel(DType dtype, bool wide);

}  // namespace plumbline::cuda
