#pragma once

#include <cstdint>

#include "kernels/api/dtype.h"

#ifdef __CUDACC__
#define PLUMBLINE_HOST_AND_DEVICE __host__ __device__ inline
#else
#define PLUMBLINE_HOST_AND_DEVICE inline
#endif

namespace plumbline::cuda {

// A kernel takes one struct. Each .cu file gives out its kernels through a plain function, so that
// launch logic needs no CUDA compiler. `wide` picks the form whose chunks, which one access
// moves, are 16 bytes and not one element.
template <class Args>
using Entry = void (*)(Args);

// Rows of contiguous elements, on up to three outer axes. Strides count elements.
struct Rows {
  void* data;
  int64_t strides[3];
};

// For a kernel that gives each thread one chunk of a row.
struct ChunkGrid {
  static constexpr int kThreads = 128;

  int chunks, blocks_per_row;
};

enum class CodeKind : uint8_t { none, int8, fp8 };

// How a paged or quantised cache is read or written, besides the Rows of K and V.
struct CacheArgs {
  Rows page_table;  // with null data if there is none
  Rows k_scales, v_scales;
  int pages, page_size;
  int block_width;  // channels that share a scale
  CodeKind codes;
};

}  // namespace plumbline::cuda
