#pragma once

#include "kernels/cuda/device/args.h"

namespace plumbline::cuda {

struct ScaleBackwardArgs {
  Rows x, dout, dx;
  ChunkGrid grid;
  float factor, softcap;
};
Entry<ScaleBackwardArgs> scale_backward_kernel(DType dtype, bool wide);

}  // namespace plumbline::cuda
