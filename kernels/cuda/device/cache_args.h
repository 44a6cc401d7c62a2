#pragma once

#include "kernels/api/dtype.h"
#include "kernels/cuda/device/args.h"

namespace plumbline::cuda {

enum class CodeKind : uint8_t { none, int8, fp8 };

// How a paged or quantised cache is read or written, besides the Rows of K and V.
struct CacheArgs {
  Rows page_table;  // with null data if there is none
  Rows k_scales, v_scales;
  int pages, page_size;
  int block_width;  // channels that share a scale
  CodeKind codes;
};

// A warp takes the key or the value of one head of one token.
struct AppendArgs {
  static constexpr int kThreads = 128;

  Rows k, v, k_out, v_out;
  CacheArgs cache;
  const int32_t* offsets;
  int rows, tokens, heads, head_dim, slots;
};
Entry<AppendArgs> append_kernel(DType dtype);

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
