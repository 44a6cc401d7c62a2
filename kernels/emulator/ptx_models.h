#pragma once

// A software model of each wrapper of cuda/ptx/, where they are documented. With these a .cu file
// is C++.

#include <bit>
#include <cstring>
#include <type_traits>

#include "kernels/api/dtype.h"
#include "kernels/cuda/ptx/tensor_map.h"
#include "kernels/cuda/ptx/types.h"
#include "kernels/emulator/numbers.h"

#define PLUMBLINE_DEVICE inline
#define __global__
#define __grid_constant__
#define __launch_bounds__(...)

namespace plumbline::cuda {
namespace emulator {

// The arguments of one wgmma, as one thread gave them.
struct WarpgroupProduct {
  DType dtype;
  int columns;
  float (*d)[4];
  const uint32_t* a_registers;  // null if a is in shared memory
  uint64_t a;
  uint64_t b;
  bool accumulate;
};

template <class T>
inline constexpr DType kDTypeOf = std::is_same_v<T, Half> ? DType::f16 : DType::bf16;

std::byte* global_word(const void* address, int bytes);
void read_shared(void* to, SharedAddress address, int bytes);
void write_shared(SharedAddress address, const void* from, int bytes);
uint32_t shuffle_xor(uint32_t value, int lane_mask);
void await_copies(int pending);
void load_matrices(uint32_t (&to)[4], SharedAddress row, bool transposed);
void mma(DType dtype, float (&d)[4], const uint32_t (&a)[4], uint32_t b0, uint32_t b1);
void wgmma(const WarpgroupProduct& product);
void wgmma_wait(int pending);

}  // namespace emulator

// ptx/threads.cuh
int thread_index();
int block_index();
int block_threads();
int grid_blocks();
int warp_index();
template <class T>
T shuffle_xor(T value, int lane_mask) {
  return std::bit_cast<T>(emulator::shuffle_xor(std::bit_cast<uint32_t>(value), lane_mask));
}
void sync_warp();
void sync_block();
void barrier_sync(int id, int threads);
void barrier_arrive(int id, int threads);
inline void allow_next_kernel() {}
void await_previous_kernel();
template <int kRegisters>
void shrink_registers() {}
template <int kRegisters>
void grow_registers() {}
inline int fresh_thread_index() { return thread_index(); }

// ptx/memory.cuh
template <class T>
T load(const T* global) {
  T value;
  std::memcpy(&value, emulator::global_word(global, sizeof(T)), sizeof(T));
  return value;
}
template <class T>
void store(T* global, T value) {
  std::memcpy(emulator::global_word(global, sizeof(T)), &value, sizeof(T));
}
SharedAddress shared_base();
template <class T>
T load_shared(SharedAddress address) {
  T value;
  emulator::read_shared(&value, address, sizeof(T));
  return value;
}
template <class T>
void store_shared(SharedAddress address, T value) {
  emulator::write_shared(address, &value, sizeof(T));
}
void copy_async(SharedAddress to, const void* from, bool present);
void commit_copies();
template <int kPending>
void await_copies() {
  emulator::await_copies(kPending);
}

// ptx/mma.cuh
template <bool kTransposed>
void load_matrices(uint32_t (&to)[4], SharedAddress row) {
  emulator::load_matrices(to, row, kTransposed);
}
template <class T>
void mma(float (&d)[4], const uint32_t (&a)[4], uint32_t b0, uint32_t b1) {
  emulator::mma(emulator::kDTypeOf<T>, d, a, b0, b1);
}

// ptx/tma.cuh
void mbarrier_init(SharedAddress barrier, int arrivals);
void mbarrier_arrive(SharedAddress barrier);
void mbarrier_arrive_expecting(SharedAddress barrier, int bytes);
void mbarrier_wait(SharedAddress barrier, int parity);
void fence_async_proxy();
void tma_load(SharedAddress to, const TensorMap& map, SharedAddress barrier, int column, int row,
              int head, int batch);

// ptx/wgmma.cuh
void wgmma_fence();
void wgmma_commit();
template <int kPending>
void wgmma_wait() {
  emulator::wgmma_wait(kPending);
}
template <class T, int kBlocks>
void pin_registers(T (&/*fragment*/)[kBlocks][4]) {}
template <class T, int kColumns>
void wgmma_shared(float (*d)[4], uint64_t a, uint64_t b, bool accumulate) {
  emulator::wgmma({emulator::kDTypeOf<T>, kColumns, d, nullptr, a, b, accumulate});
}
template <class T, int kColumns>
void wgmma_registers(float (*d)[4], const uint32_t (&a)[4], uint64_t b, bool accumulate) {
  emulator::wgmma({emulator::kDTypeOf<T>, kColumns, d, a, 0, b, accumulate});
}

}  // namespace plumbline::cuda
