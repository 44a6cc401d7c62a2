#pragma once

// Hopper's asynchronous products over a warpgroup: d[64xN] += a[64x16] b[16xN], for N of 64 or 128.
// Each warp holds 16 rows of d, as N / 8 blocks in the layout of mma's accumulator. Operands in
// shared memory are given by the descriptors of device/swizzle.cuh.

#include <type_traits>

#include "kernels/cuda/ptx/threads.cuh"

namespace plumbline::cuda {

// Needed before the first product, and after other instructions have touched its registers.
PLUMBLINE_DEVICE void wgmma_fence() { asm volatile("wgmma.fence.sync.aligned;" ::: "memory"); }
PLUMBLINE_DEVICE void wgmma_commit() {
  asm volatile("wgmma.commit_group.sync.aligned;" ::: "memory");
}
// Waits for the groups of products, all but the latest `kPending`.
template <int kPending>
PLUMBLINE_DEVICE void wgmma_wait() {
  asm volatile("wgmma.wait_group.sync.aligned %0;" ::"n"(kPending) : "memory");
}

// The compiler does not know that a fence or a wait concerns these registers. This keeps their
// uses on the side of it where they were written.
template <class T, int kBlocks>
PLUMBLINE_DEVICE void pin_registers(T (&fragment)[kBlocks][4]) {
#pragma unroll
  for (int i = 0; i < kBlocks * 4; ++i) {
    if constexpr (std::is_same_v<T, float>) {
      asm volatile("" : "+f"(fragment[i / 4][i % 4])::"memory");
    } else {
      asm volatile("" : "+r"(fragment[i / 4][i % 4])::"memory");
    }
  }
}

// clang-format off
#define PLUMBLINE_D1(i) "+f"(d[i][0]), "+f"(d[i][1]), "+f"(d[i][2]), "+f"(d[i][3])
#define PLUMBLINE_D4(i) \
  PLUMBLINE_D1(i), PLUMBLINE_D1((i) + 1), PLUMBLINE_D1((i) + 2), PLUMBLINE_D1((i) + 3)
#define PLUMBLINE_D_64 PLUMBLINE_D4(0), PLUMBLINE_D4(4)
#define PLUMBLINE_D_128 PLUMBLINE_D_64, PLUMBLINE_D4(8), PLUMBLINE_D4(12)
#define PLUMBLINE_NAMES_64 \
  "%0, %1, %2, %3, %4, %5, %6, %7, %8, %9, %10, %11, %12, %13, %14, %15, " \
  "%16, %17, %18, %19, %20, %21, %22, %23, %24, %25, %26, %27, %28, %29, %30, %31"
#define PLUMBLINE_NAMES_128 PLUMBLINE_NAMES_64 ", " \
  "%32, %33, %34, %35, %36, %37, %38, %39, %40, %41, %42, %43, %44, %45, %46, %47, " \
  "%48, %49, %50, %51, %52, %53, %54, %55, %56, %57, %58, %59, %60, %61, %62, %63"

// After a and b come: whether to add to d, the signs of a and b, and whether each operand in shared
// memory is transposed.
#define PLUMBLINE_WGMMA_OF(TYPE, N, ADDS, A_AND_B, TRANSPOSED, ...) \
  asm volatile("{\n.reg .pred adds;\nsetp.ne.b32 adds, " ADDS ", 0;\n" \
               "wgmma.mma_async.sync.aligned.m64n" #N "k16.f32." TYPE "." TYPE \
               " {" PLUMBLINE_NAMES_##N "}, " A_AND_B ", adds, 1, 1, " TRANSPOSED ";\n}" \
               : PLUMBLINE_D_##N : "r"(int{accumulate}), __VA_ARGS__)
#define PLUMBLINE_WGMMA(...) \
  if constexpr (std::is_same_v<T, Half>) { PLUMBLINE_WGMMA_OF("f16", __VA_ARGS__); } \
  else { PLUMBLINE_WGMMA_OF("bf16", __VA_ARGS__); }
// clang-format on

// a and b are in shared memory, both with the summed axis contiguous: Q and K.
template <class T, int kColumns>
PLUMBLINE_DEVICE void wgmma_shared(float (*d)[4], uint64_t a, uint64_t b, bool accumulate) {
  static_assert(kColumns == 64 || kColumns == 128);
  if constexpr (kColumns == 64) {
    PLUMBLINE_WGMMA(64, "%32", "%33, %34", "0, 0", "l"(a), "l"(b))
  } else {
    PLUMBLINE_WGMMA(128, "%64", "%65, %66", "0, 0", "l"(a), "l"(b))
  }
}

// a is in registers, laid out as for mma; b has the other axis contiguous: P and V.
template <class T, int kColumns>
PLUMBLINE_DEVICE void wgmma_registers(float (*d)[4], const uint32_t (&a)[4], uint64_t b,
                                      bool accumulate) {
  static_assert(kColumns == 64 || kColumns == 128);
  if constexpr (kColumns == 64) {
    PLUMBLINE_WGMMA(64, "%32", "{%33, %34, %35, %36}, %37", "1", "r"(a[0]), "r"(a[1]), "r"(a[2]),
                    "r"(a[3]), "l"(b))
  } else {
    PLUMBLINE_WGMMA(128, "%64", "{%65, %66, %67, %68}, %69", "1", "r"(a[0]), "r"(a[1]), "r"(a[2]),
                    "r"(a[3]), "l"(b))
  }
}

}  // namespace plumbline::cuda
