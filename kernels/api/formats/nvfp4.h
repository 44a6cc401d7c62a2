#pragma once

#include "kernels/api/formats/weight_format.h"

namespace plumbline {

Weight nvfp4_layout(const Weight& given);
void decode_nvfp4(const Weight&, int64_t row, int64_t first, int64_t count, const WeightTerms&);

// As compressed-tensors stores it. The codes, uint8 [rows, depth / 2], are E2M1, the even value of
// each pair in the low half of its byte. A value is its code times (scale / factor), where the
// scales are fp8 [rows, depth / 16].
inline constexpr WeightFormat kNvfp4{"nvfp4", FormatId{130}, 4, 16, 0, nvfp4_layout, decode_nvfp4};

}  // namespace plumbline
