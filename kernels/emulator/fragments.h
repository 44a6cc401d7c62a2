#pragma once

// Where tensor-core instructions keep each element. The tests hold all of this against CuTe.

#include <cstdint>

#include "kernels/cuda/ptx/types.h"

namespace plumbline::cuda::emulator {

struct Cell {
  int row;
  int column;
};

// `value` counts a lane's elements in register order, the low half of a register first.

// The 16xN accumulator of mma, and of one warp in wgmma.
constexpr Cell accumulator_cell(int lane, int value) {
  return {lane / 4 + value / 2 % 2 * 8, value / 4 * 8 + lane % 4 * 2 + value % 2};
}

// The 16x16 first operand is laid out as two accumulator blocks, which lets P feed P V directly.
constexpr Cell a_cell(int lane, int value) { return accumulator_cell(lane, value); }

// The 16x8 second operand of mma.
constexpr Cell b_cell(int lane, int value) {
  return {value / 2 * 8 + lane % 4 * 2 + value % 2, lane / 4};
}

// What ldmatrix hands out: the row is the lane that named it.
constexpr Cell loaded_cell(int lane, int value, bool transposed) {
  const int along = lane % 4 * 2 + value % 2;
  const int across = lane / 4;
  return transposed ? Cell{value / 2 * 8 + along, across} : Cell{value / 2 * 8 + across, along};
}

// Address bits 4 to 6 are flipped by bits 7 to 9.
constexpr SharedAddress swizzle_128(SharedAddress address) {
  return address ^ (address >> 7 & 7) << 4;
}

constexpr bool has_swizzle_128(uint64_t descriptor) { return descriptor >> 46 == 1U << 16; }

// The address of a 16-bit element of a wgmma operand. `outer` runs along M or N, and `summed`
// along K; `transposed` says that the former is the contiguous one.
constexpr SharedAddress described_address(uint64_t descriptor, int outer, int summed,
                                          bool transposed) {
  const auto field = [&](int bit) {
    return static_cast<uint32_t>(descriptor >> bit & 0x3FFF) * 16;
  };
  const uint32_t start = field(0);
  const uint32_t leading = field(16);
  const uint32_t stride = field(32);
  return swizzle_128(start + (transposed ? outer / 64 * leading + outer % 64 * 2 +
                                               summed / 8 * stride + summed % 8 * 128
                                         : outer / 8 * stride + outer % 8 * 128 + summed * 2));
}

}  // namespace plumbline::cuda::emulator
