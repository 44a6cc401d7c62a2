#pragma once

// What our kernels use of CUDA's headers, for clang-tidy. As functions of both sides that nothing
// launches, they may call the host's <cmath>.
// NOLINTBEGIN

#define __host__
#define __device__ __attribute__((device))
#include <cstdlib>
#include <new>
#undef __device__
#define __device__ __attribute__((host, device))
#define __global__ __device__ inline
#define __shared__
#define __forceinline__ inline
#define __grid_constant__
#define __launch_bounds__(...)
#define __align__(bytes) __attribute__((aligned(bytes)))

#include <__clang_cuda_builtin_vars.h>

#include <cmath>

template <class T>
T __shfl_sync(unsigned, T, int);
template <class T>
T __shfl_xor_sync(unsigned, T, int);
void __syncwarp();
float __uint_as_float(unsigned);
unsigned __float_as_uint(float);
unsigned long __cvta_generic_to_shared(const void*);
void* __cvta_shared_to_generic(unsigned long);
void sincospif(float, float*, float*);
long long clock64();

// NOLINTEND
__device__ float rsqrtf(float);
__device__ float __shfl_up_sync(unsigned, float, unsigned, int);
__device__ unsigned __ballot_sync(unsigned, int);
