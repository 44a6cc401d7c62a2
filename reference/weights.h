#pragma once

#include <vector>

#include "kernels/api/formats/weight_format.h"

namespace plumbline::reference {

// One of a stack of matrices, [rows, depth]: where it lies if it is dense, else decoded into
// `decoded`.
TensorView matrix_of(const WeightFormat& format, const TensorView& stack, const TensorView& scales,
                     int64_t index, std::vector<float>& decoded);

// Each block format's folder specialises it.
template <const WeightFormat* kFormat>
void decode_row(const uint8_t* codes, const uint8_t* scales, int64_t blocks, float* values);

}  // namespace plumbline::reference
