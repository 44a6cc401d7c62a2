#pragma once

#include <cstdint>

#include "kernels/api/dtype.h"

namespace plumbline::cuda::emulator {

// The depth of one instruction.
inline constexpr int kProductsPerStep = 16;

// sums[j] += a . (column j of b), where `a` has kProductsPerStep values and `b` as many rows of
// `columns`, a multiple of 4.
//
// It rounds as an A100 is reported to, which is coarser than an H100: eight exact products and the
// accumulator are aligned to the largest and cut to 24 fraction bits, and their sum is cut to fp32.
// Every cut is toward zero. So the verdict meets the same bias here that it will on a GPU.
void tensor_core_step(float* sums, const float* a, const float* b, int64_t columns);

// `count` values of a float type, `stride` floats apart in `to`.
void widen_values(DType dtype, const void* from, int64_t count, float* to, int64_t stride = 1);

}  // namespace plumbline::cuda::emulator
