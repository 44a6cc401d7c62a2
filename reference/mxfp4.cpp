#include "reference/mxfp4.h"

#include <array>
#include <cmath>

namespace plumbline::reference {

TensorView expert_matrix(const TensorView& matrices, const TensorView& scales, int64_t expert,
                         std::vector<float>& decoded) {
  const int64_t rows = matrices.shape[1];
  if (!scales) {
    return {.data = matrices.bytes_at(expert * matrices.strides[0]),
            .dtype = matrices.dtype,
            .rank = 2,
            .shape = {rows, matrices.shape[2]},
            .strides = {matrices.strides[1], matrices.strides[2]}};
  }
  constexpr std::array<float, 16> kValues = {0, 0.5,  1,  1.5,  2,  3,  4,  6,
                                             0, -0.5, -1, -1.5, -2, -3, -4, -6};
  const int64_t blocks = scales.width();
  decoded.resize(rows * blocks * kMxfp4BlockValues);
#pragma omp parallel for if (decoded.size() > 1 << 18)
  for (int64_t row = 0; row < rows; ++row) {
    const uint8_t* powers = scales.as<uint8_t>() + scales.row_offset(expert * rows + row);
    const uint8_t* pairs =
        matrices.as<uint8_t>() + expert * matrices.strides[0] + row * matrices.strides[1];
    float* values = &decoded[row * blocks * kMxfp4BlockValues];
    for (int64_t block = 0; block < blocks; ++block) {
      const float scale = std::ldexp(1.0F, powers[block] - 127);
      for (int64_t i = block * kMxfp4BlockBytes; i < (block + 1) * kMxfp4BlockBytes; ++i) {
        values[2 * i] = scale * kValues[pairs[i] % 16];
        values[2 * i + 1] = scale * kValues[pairs[i] / 16];
      }
    }
  }
  return TensorView::dense(decoded.data(), DType::f32, {rows, blocks * kMxfp4BlockValues});
}

}  // namespace plumbline::reference
