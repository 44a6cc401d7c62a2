#pragma once

// One byte for each value: the codes are fp8 or int8 [rows, depth], and a value is its code times
// the scale of its tile. The scales are fp32 [R, C]. In fp8_block a tile is 128 by 128, and the
// last may be partial; elsewhere it is rows / R by depth / C.

#include "kernels/api/formats/weight_format.h"

namespace plumbline {

Weight scaled_bytes_layout(const Weight& given);
void decode_scaled_bytes(const Weight&, int64_t row, int64_t first, int64_t count,
                         const WeightTerms&);

struct ScaleTile {
  int64_t rows, columns;
};
ScaleTile scale_tile(const Weight& weight);

constexpr WeightFormat scaled_bytes(std::string_view name, int32_t id, int64_t joined_rows = 1) {
  return {.name = name,
          .id = FormatId{id},
          .bits = 8,
          .layout = scaled_bytes_layout,
          .decode = decode_scaled_bytes,
          .joined_rows = joined_rows};
}

inline constexpr int64_t kFp8BlockSize = 128;
// C is 1, and R is 1 but for matrices that were joined.
inline constexpr WeightFormat kFp8Tensor = scaled_bytes("fp8_tensor", 110);
inline constexpr WeightFormat kFp8Channel = scaled_bytes("fp8_channel", 111);  // [rows, 1]
inline constexpr WeightFormat kFp8Group = scaled_bytes("fp8_group", 112);
inline constexpr WeightFormat kFp8Block = scaled_bytes("fp8_block", 113, kFp8BlockSize);
inline constexpr WeightFormat kInt8 = scaled_bytes("int8", 114);  // usually [rows, 1]

}  // namespace plumbline
