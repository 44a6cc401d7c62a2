#pragma once

#include <cstdint>

#include "kernels/emulator/numbers/types.h"

namespace plumbline::emulator {

// How a tensor core is reported to add: a group of exact products and the accumulator are aligned
// to the largest and cut, and then their sum is cut. Every cut is toward zero, so the verdict meets
// the same bias here that it will on a GPU.
struct Adder {
  int group;
  int aligned_bits;  // of fraction, in each term
  int sum_bits;
};

// `arch` is 80 or 90. Only wgmma has a narrow adder for fp8: mma widens it to 16 bits.
Adder adder_of(int arch, Type operands, bool is_wgmma);

// sums[rows, columns] += a[rows, depth] b[depth, columns]. All are row-major, `columns` is a
// multiple of 8, and `depth` a multiple of 4.
struct TileProduct {
  float* sums;
  const float* a;
  const float* b;
  int64_t rows, columns, depth;
};
void tensor_core_product(const Adder& adder, const TileProduct& product);

}  // namespace plumbline::emulator
