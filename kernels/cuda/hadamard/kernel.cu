#include "kernels/cuda/device/chunk.cuh"
#include "kernels/cuda/hadamard/args.h"

namespace plumbline::cuda {
namespace {

// Channel 32 i + lane is a lane's x[i]: the first five stages cross lanes, and the others do not.
template <class T>
__global__ void __launch_bounds__(HadamardArgs::kThreads)
    rotate_runs(const __grid_constant__ HadamardArgs args) {
  constexpr int kHeld = HadamardArgs::kWarpColumns / kWarpLanes;
  const int tiles = steps_over(args.width, HadamardArgs::kWarpColumns);
  const int row = block_index() / tiles;
  const int first = block_index() % tiles * HadamardArgs::kWarpColumns;
  const int lane = thread_index();
  const int left = args.width - first;
  const T* from = row_at<T>(args.x, row) + first;
  float x[kHeld];
#pragma unroll
  for (int i = 0; i < kHeld; ++i)
    x[i] = i * kWarpLanes + lane < left ? widen(load(from + i * kWarpLanes + lane)) : 0;

#pragma unroll 1
  for (int half = 1; half < lesser(args.order, kWarpLanes); half *= 2) {
#pragma unroll
    for (int i = 0; i < kHeld; ++i) {
      if (i * kWarpLanes < left)
        x[i] = shuffle_xor(x[i], half) + ((lane & half) == 0 ? x[i] : -x[i]);
    }
  }
#pragma unroll
  for (int half = 1; half < kHeld; half *= 2) {
#pragma unroll
    for (int i = 0; i < kHeld; ++i) {
      if ((i & half) != 0 || half * kWarpLanes >= args.order) continue;
      const float sum = x[i] + x[i | half];
      x[i | half] = x[i] - x[i | half];
      x[i] = sum;
    }
  }

  T* to = row_at<T>(args.out, row) + first;
#pragma unroll
  for (int i = 0; i < kHeld; ++i) {
    if (i * kWarpLanes + lane < left)
      store(to + i * kWarpLanes + lane, narrow<T>(x[i] * args.factor));
  }
}

}  // namespace

Entry<HadamardArgs> hadamard_kernel(DType dtype) {
  return with_element(dtype, []<class T>(T) { return &rotate_runs<T>; });
}

}  // namespace plumbline::cuda
