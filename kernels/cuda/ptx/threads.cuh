#pragma once

#include "kernels/cuda/ptx/types.h"

#define PLUMBLINE_DEVICE __device__ __forceinline__

namespace plumbline::cuda {

PLUMBLINE_DEVICE int thread_index() { return threadIdx.x; }
PLUMBLINE_DEVICE int block_index() { return blockIdx.x; }
PLUMBLINE_DEVICE int block_threads() { return blockDim.x; }
PLUMBLINE_DEVICE int grid_blocks() { return gridDim.x; }

// The shuffle tells the compiler that the whole warp agrees, so that it uses uniform registers.
PLUMBLINE_DEVICE int warp_index() { return __shfl_sync(~0U, threadIdx.x / kWarpLanes, 0); }

template <class T>
PLUMBLINE_DEVICE T shuffle_xor(T value, int lane_mask) {
  return __shfl_xor_sync(~0U, value, lane_mask);
}

PLUMBLINE_DEVICE int shuffle_from(int value, int lane) { return __shfl_sync(~0U, value, lane); }

PLUMBLINE_DEVICE void sync_warp() { __syncwarp(); }
PLUMBLINE_DEVICE void sync_block() { __syncthreads(); }

// Named barriers 1 to 15. One opens when `threads` have come, those that only arrive included.
PLUMBLINE_DEVICE void barrier_sync(int id, int threads) {
  asm volatile("bar.sync %0, %1;" ::"r"(id), "r"(threads) : "memory");
}
PLUMBLINE_DEVICE void barrier_arrive(int id, int threads) {
  asm volatile("bar.arrive %0, %1;" ::"r"(id), "r"(threads) : "memory");
}

// Programmatic dependent launch, which hides a launch's latency on Hopper: see Grid::starts_early.
PLUMBLINE_DEVICE void allow_next_kernel() {
#if __CUDA_ARCH__ >= 900
  asm volatile("griddepcontrol.launch_dependents;");
#endif
}
PLUMBLINE_DEVICE void await_previous_kernel() {
#if __CUDA_ARCH__ >= 900
  asm volatile("griddepcontrol.wait;" ::: "memory");
#endif
}

// Hopper: a whole warpgroup changes its share of the register file.
template <int kRegisters>
PLUMBLINE_DEVICE void shrink_registers() {
  asm volatile("setmaxnreg.dec.sync.aligned.u32 %0;" ::"n"(kRegisters));
}
template <int kRegisters>
PLUMBLINE_DEVICE void grow_registers() {
  asm volatile("setmaxnreg.inc.sync.aligned.u32 %0;" ::"n"(kRegisters));
}

// The compiler cannot hoist what is computed from this out of a loop, where it would hold registers
// that the accumulators need.
PLUMBLINE_DEVICE int fresh_thread_index() {
  int index;
  asm volatile("mov.u32 %0, %%tid.x;" : "=r"(index));
  return index;
}

PLUMBLINE_DEVICE uint64_t nanoseconds() {
  uint64_t now;
  asm volatile("mov.u64 %0, %%globaltimer;" : "=l"(now));
  return now;
}

}  // namespace plumbline::cuda
