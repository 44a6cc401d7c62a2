#pragma once

#include "kernels/cuda/device/args.h"

namespace plumbline::cuda {

struct ScaleArgs {
  Rows x, out;
  const void* weight;  // optional
  bool uniform;        // the weight is one number
  ChunkGrid grid;
  float factor, softcap;
};
Entry<ScaleArgs> scale_kernel(DType dtype, bool wide);

}  // namespace plumbline::cuda
