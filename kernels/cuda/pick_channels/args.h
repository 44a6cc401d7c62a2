#pragma once

#include "kernels/cuda/device/args.h"

namespace plumbline::cuda {

struct PickArgs {
  Rows x, y, out;
  const int32_t* channels;
  const uint8_t* keep;  // optional
  ChunkGrid grid;       // of single elements
  int x_width, options;
  bool widens;
};

Entry<PickArgs> pick_kernel(DType dtype, bool wide);

}  // namespace plumbline::cuda
