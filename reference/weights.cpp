#include "reference/weights.h"

#include "kernels/api/formats/format_table.h"

namespace plumbline::reference {
namespace {

template <size_t kIndex = 0>
auto decoder_of(const WeightFormat& format) -> decltype(&decode_row<nullptr>) {
  if constexpr (kIndex < kWeightFormats.size()) {
    if constexpr (kWeightFormats[kIndex]->block_bytes > 0) {
      if (format.name == kWeightFormats[kIndex]->name) return decode_row<kWeightFormats[kIndex]>;
    }
    return decoder_of<kIndex + 1>(format);
  }
  return nullptr;
}

}  // namespace

TensorView matrix_of(const WeightFormat& format, const TensorView& stack, const TensorView& scales,
                     int64_t index, std::vector<float>& decoded) {
  const int64_t rows = stack.shape[1];
  const TensorView matrix = {stack.bytes_at(index * stack.strides[0]),
                             stack.dtype,
                             2,
                             {rows, stack.shape[2]},
                             {stack.strides[1], stack.strides[2]}};
  if (!format.has_blocks()) return matrix;
  const auto decode = decoder_of(format);
  const int64_t depth = scales.width() * format.block_values;
  decoded.resize(rows * depth);
#pragma omp parallel for if (decoded.size() > 1 << 18)
  for (int64_t row = 0; row < rows; ++row) {
    decode(matrix.as<uint8_t>() + matrix.row_offset(row),
           scales.as<uint8_t>() + scales.row_offset(index * rows + row), scales.width(),
           &decoded[row * depth]);
  }
  return TensorView::dense(decoded.data(), DType::f32, {rows, depth});
}

}  // namespace plumbline::reference
