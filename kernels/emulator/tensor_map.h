#pragma once

#include <array>
#include <cstdint>
#include <optional>
#include <span>
#include <string>

#include "kernels/emulator/numbers/types.h"

namespace plumbline::emulator {

// What the emulator keeps in the 128 opaque bytes of a CUtensorMap. Axes go innermost first, and
// the numbers of the enumerations are those of cuda.h. All zeros is where a kernel starts one.
struct TensorMap {
  static constexpr int kMostAxes = 5;

  uint64_t address = 0;
  uint64_t spare = 0;  // CUTLASS clears a bit of this word
  std::array<uint64_t, kMostAxes> sizes{};
  std::array<uint64_t, kMostAxes - 1> byte_strides{};  // of all axes but the first
  std::array<uint32_t, kMostAxes> box{};
  std::array<uint8_t, kMostAxes> steps{};
  uint8_t last_axis = 0;
  uint8_t data_type = 0;
  uint8_t interleave = 0;
  uint8_t swizzle = 0;
  uint8_t fills_with_nan = 0;
  std::array<uint8_t, 10> padding{};

  Type type() const;
  // 16 for none.
  uint32_t swizzle_bytes() const { return 16U << swizzle; }
  // Why the driver would reject it, or why it is not emulated.
  std::optional<std::string> error() const;
};
static_assert(sizeof(TensorMap) == 128);

// The arguments of cuTensorMapEncodeTiled. Null `steps` are ones.
struct TiledTensor {
  uint64_t address;
  uint32_t type;
  std::span<const uint64_t> sizes;
  const uint64_t* byte_strides;
  const uint32_t* box;
  const uint32_t* steps = nullptr;
  uint32_t interleave = 0;
  uint32_t swizzle = 0;
  bool fills_with_nan = false;
};
// Throws Fault where the driver would return an error.
TensorMap make_tensor_map(const TiledTensor& tensor);

// Bits 4 and up of an address are flipped by bits 7 and up, as many as the span has.
constexpr uint32_t swizzled(uint32_t address, uint32_t span_bytes, uint32_t first_row = 0) {
  return address ^ (((address >> 7) - first_row) << 4 & (span_bytes - 1));
}

}  // namespace plumbline::emulator
