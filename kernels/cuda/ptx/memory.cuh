#pragma once

#include "kernels/cuda/ptx/threads.cuh"

namespace plumbline::cuda {

template <class T>
PLUMBLINE_DEVICE T load(const T* global) {
  return *global;
}
template <class T>
PLUMBLINE_DEVICE void store(T* global, T value) {
  *global = value;
}

// Aligned to 1024 bytes, the period of the 128-byte swizzle.
PLUMBLINE_DEVICE SharedAddress shared_base() {
  extern __shared__ __align__(1024) unsigned char dynamic_shared[];
  return static_cast<SharedAddress>(__cvta_generic_to_shared(dynamic_shared));
}

template <class T>
PLUMBLINE_DEVICE T load_shared(SharedAddress address) {
  return *static_cast<const T*>(__cvta_shared_to_generic(address));
}
template <class T>
PLUMBLINE_DEVICE void store_shared(SharedAddress address, T value) {
  *static_cast<T*>(__cvta_shared_to_generic(address)) = value;
}

// Starts a copy of 16 bytes. Unless `present`, it reads nothing and writes zeros.
PLUMBLINE_DEVICE void copy_async(SharedAddress to, const void* from, bool present) {
  asm volatile("cp.async.cg.shared.global.L2::128B [%0], [%1], 16, %2;" ::"r"(to), "l"(from),
               "r"(present ? 16 : 0)
               : "memory");
}
PLUMBLINE_DEVICE void copy_word_async(SharedAddress to, const void* from, bool present) {
  asm volatile("cp.async.ca.shared.global [%0], [%1], 4, %2;" ::"r"(to), "l"(from),
               "r"(present ? 4 : 0)
               : "memory");
}
PLUMBLINE_DEVICE void commit_copies() { asm volatile("cp.async.commit_group;" ::: "memory"); }
// Waits for this thread's groups of copies, all but the latest `kPending`.
template <int kPending>
PLUMBLINE_DEVICE void await_copies() {
  asm volatile("cp.async.wait_group %0;" ::"n"(kPending) : "memory");
}

}  // namespace plumbline::cuda
