#pragma once

// Warp-wide tensor-core instructions.

#include <type_traits>

#include "kernels/cuda/ptx/threads.cuh"

namespace plumbline::cuda {

// Four 8x8 matrices of 16-bit elements. Lane l names row l % 8 of matrix l / 8.
template <bool kTransposed>
PLUMBLINE_DEVICE void load_matrices(uint32_t (&to)[4], SharedAddress row) {
#define PLUMBLINE_LDMATRIX(MODIFIER)                                                          \
  asm volatile("ldmatrix.sync.aligned.m8n8.x4" MODIFIER ".shared.b16 {%0, %1, %2, %3}, [%4];" \
               : "=r"(to[0]), "=r"(to[1]), "=r"(to[2]), "=r"(to[3])                           \
               : "r"(row)                                                                     \
               : "memory")
  if constexpr (kTransposed) {
    PLUMBLINE_LDMATRIX(".trans");
  } else {
    PLUMBLINE_LDMATRIX("");
  }
#undef PLUMBLINE_LDMATRIX
}

// d[16x8] += a[16x16] b[16x8]
template <class T>
PLUMBLINE_DEVICE void mma(float (&d)[4], const uint32_t (&a)[4], uint32_t b0, uint32_t b1) {
#define PLUMBLINE_MMA(TYPE)                                                      \
  asm volatile("mma.sync.aligned.m16n8k16.row.col.f32." TYPE "." TYPE            \
               ".f32 "                                                           \
               "{%0, %1, %2, %3}, {%4, %5, %6, %7}, {%8, %9}, {%0, %1, %2, %3};" \
               : "+f"(d[0]), "+f"(d[1]), "+f"(d[2]), "+f"(d[3])                  \
               : "r"(a[0]), "r"(a[1]), "r"(a[2]), "r"(a[3]), "r"(b0), "r"(b1))
  if constexpr (std::is_same_v<T, Half>) {
    PLUMBLINE_MMA("f16");
  } else {
    PLUMBLINE_MMA("bf16");
  }
#undef PLUMBLINE_MMA
}

}  // namespace plumbline::cuda
