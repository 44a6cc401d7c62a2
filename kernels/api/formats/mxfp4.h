#pragma once

#include "kernels/api/formats/weight_format.h"

namespace plumbline {

Weight mxfp4_layout(const Weight& given);
void decode_mxfp4(const Weight&, int64_t row, int64_t first, int64_t count, const WeightTerms&);

// An MXFP4 row is cut into blocks of 32 values. A block is 16 bytes, the even value of each pair in
// the low half of its byte, and one byte s of the scales, uint8 [rows, blocks]. A value is E2M1 (a
// sign bit, then an index into 0, 0.5, 1, 1.5, 2, 3, 4, 6) times 2^(s - 127). The caller keeps s
// between 2 and 252, where every value is a normal fp32 number; a block of zeros may have any scale
// below 255.
inline constexpr int64_t kMxfp4BlockValues = 32;
inline constexpr int64_t kMxfp4BlockBytes = 16;
inline constexpr WeightFormat kMxfp4{
    "mxfp4", FormatId{100}, 4, kMxfp4BlockValues, kMxfp4BlockBytes, mxfp4_layout, decode_mxfp4};

}  // namespace plumbline
