#pragma once

#include "kernels/cuda/device/args.h"

namespace plumbline::cuda {

struct EmbeddingBackwardArgs {
  Rows dout, dtable;
  const int32_t* ids;  // null to clear the table, with a row of the grid for each of its own
  ChunkGrid grid;
  int tokens, rows, padding_id;
  float factor;
};
Entry<EmbeddingBackwardArgs> embedding_backward_kernel(DType dtype, bool wide);

}  // namespace plumbline::cuda
