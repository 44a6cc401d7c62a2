#pragma once

// What the formats' decoders are written with.

#include <bit>
#include <cstring>
#include <limits>

#include "kernels/api/formats/weight_format.h"

namespace plumbline::decoding {

// Adding it keeps the sign of a zero.
inline constexpr float kNoOffset = -0.0F;

// Calls decode(put), where put(i, level, scale, offset) takes the terms of the i-th value.
void into(const WeightTerms& out, const auto& decode) {
  if (out.scales == nullptr) {
    decode([values = out.values](int64_t i, float level, float scale, float offset = kNoOffset) {
      values[i] = scale * level + offset;
    });
    return;
  }
  decode([&out](int64_t i, float level, float scale, float offset = kNoOffset) {
    out.values[i] = level;
    out.scales[i] = scale;
    out.offsets[i] = offset;
  });
}

// Files need not align their tensors.
template <class T>
T at(const void* bytes) {
  T value;
  std::memcpy(&value, bytes, sizeof value);
  return value;
}

template <class T>
T at(const TensorView& matrix, int64_t row, int64_t column) {
  return at<T>(matrix.bytes_at(row * matrix.strides[0] + column * matrix.strides[1]));
}

inline const uint8_t* row_bytes(const TensorView& matrix, int64_t row) {
  return reinterpret_cast<const uint8_t*>(matrix.bytes_at(row * matrix.strides[0]));
}

inline float fp16_at(const uint8_t* bytes) {
  const uint32_t bits = at<uint16_t>(bytes);
  const uint32_t size = bits & 0x7fff;
  const float value =
      size < 0x400 ? static_cast<float>(size) * 0x1p-24F
                   : std::bit_cast<float>((size << 13) + (size < 0x7c00 ? 112 << 23 : 224 << 23));
  return bits == size ? value : -value;
}

// A sign, four exponent bits biased by 7, and three of mantissa. All ones is NaN.
inline constexpr auto kE4M3 = [] {
  std::array<float, 256> values{};
  for (int size = 0; size < 0x7f; ++size) {
    values[size] = static_cast<float>(size < 8 ? 2 * size : (8 + size % 8) << size / 8) * 0x1p-10F;
    values[size | 0x80] = -values[size];
  }
  values[0x7f] = values[0xff] = std::numeric_limits<float>::quiet_NaN();
  return values;
}();

inline constexpr std::array<float, 16> kE2M1 = {0,     0.5,  1,  1.5,  2,  3,  4,  6,
                                                -0.0F, -0.5, -1, -1.5, -2, -3, -4, -6};

inline TensorView shaped(DType dtype, const std::vector<int64_t>& shape) {
  return TensorView::dense(nullptr, dtype, shape);
}

// How many scales `given` has along an axis, if each can cover an equal share of `size`.
inline int64_t count_along(const TensorView& given, int axis, int64_t size, int64_t otherwise) {
  const int64_t count = given.rank == 2 ? given.shape[axis] : 0;
  return count > 0 && size % count == 0 ? count : otherwise;
}

// Of 128 values, or the largest power of two below that which divides the depth.
inline int64_t usual_groups(int64_t depth) {
  return depth / std::min<int64_t>(depth & -depth, 128);
}

}  // namespace plumbline::decoding
