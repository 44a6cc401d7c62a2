#pragma once

#include "kernels/api/activation.h"
#include "kernels/cuda/device/args.h"

namespace plumbline::cuda {

struct GatedBackwardArgs {
  Rows gate, up, dout, dgate, dup;
  ChunkGrid grid;
  Activation activation;
};
Entry<GatedBackwardArgs> gated_backward_kernel(DType dtype, bool wide);

}  // namespace plumbline::cuda
