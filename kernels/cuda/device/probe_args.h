#pragma once

#include "kernels/cuda/device/args.h"
#include "kernels/cuda/ptx/tensor_map.h"

namespace plumbline::cuda {

// Streams 16-byte chunks. A read keeps a checksum, which it writes to `to` only if it is 1.
struct StreamArgs {
  static constexpr int kThreads = 256;
  static constexpr int kChunksPerThread = 8;

  const void* from;
  void* to;
  bool copies;
};
Entry<StreamArgs> stream_kernel();

// Repeats independent products on registers. Their sum is written only if it is 1.
struct PeakArgs {
  float* result;
  int rounds;
};
struct PeakKernel {
  Entry<PeakArgs> entry;
  int threads, shared_bytes;
  int flops_per_round;  // of a block
};
// FMA for fp32, else mma.sync.
PeakKernel peak_kernel(DType dtype);
PeakKernel wgmma_peak_kernel(DType dtype);

enum class Wrapper : uint8_t {
  conversions,
  approximations,
  barriers,
  copy_async,
  load_matrices,
  mma,
  tma,
  wgmma_64,
  wgmma_128,
};

// One block exercises some wrappers on X, a square of 16-bit values whose last rows are absent.
// A product's probe gives S = X X^T, then rounded(S) X, for some first rows and columns.
struct WrapperArgs {
  static constexpr int kThreads = 128;
  static constexpr int kSide = 128;
  static constexpr int kPresentRows = 117;
  static constexpr int kSharedBytes = kSide * kSide * 2 + 16;

  TensorMap map;  // of X, on Hopper
  const void* x;
  const float* numbers;  // one for each thread
  float* results;        // [2, kSide, kSide]
  Wrapper wrapper;
};
Entry<WrapperArgs> wrapper_kernel(DType dtype);
Entry<WrapperArgs> hopper_wrapper_kernel(DType dtype);

}  // namespace plumbline::cuda
