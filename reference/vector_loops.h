#pragma once

// Marks a function whose `omp simd` loops are worth building for AVX2 too. That has no fused
// multiply-add, so each element's result is the same on every host.
#if defined(__x86_64__) && !defined(__clang__)
#define PLUMBLINE_VECTOR_LOOPS __attribute__((target_clones("avx2", "default")))
#else
#define PLUMBLINE_VECTOR_LOOPS
#endif
