#include "kernels/api/formats/scaled_bytes.h"

#include "kernels/api/formats/decoding.h"

namespace plumbline {

Weight scaled_bytes_layout(const Weight& given) {
  using namespace decoding;
  const FormatId id = given.format->id;
  int64_t down = count_along(given.scales, 0, given.rows, id == kFp8Tensor.id ? 1 : given.rows);
  int64_t across = 1;
  if (id == kFp8Channel.id) down = given.rows;
  if (id == kInt8.id) across = count_along(given.scales, 1, given.depth, 1);
  if (id == kFp8Group.id)
    across = count_along(given.scales, 1, given.depth, usual_groups(given.depth));
  if (id == kFp8Block.id) {
    down = (given.rows + kFp8BlockSize - 1) / kFp8BlockSize;
    across = (given.depth + kFp8BlockSize - 1) / kFp8BlockSize;
  }
  return {given.format, given.rows, given.depth,
          shaped(id == kInt8.id ? DType::i8 : DType::f8, {given.rows, given.depth}),
          shaped(DType::f32, {down, across})};
}

ScaleTile scale_tile(const Weight& weight) {
  if (weight.format->id == kFp8Block.id) return {kFp8BlockSize, kFp8BlockSize};
  return {weight.rows / weight.scales.shape[0], weight.depth / weight.scales.shape[1]};
}

void decode_scaled_bytes(const Weight& weight, int64_t row, int64_t first, int64_t count,
                         const WeightTerms& out) {
  using namespace decoding;
  const ScaleTile tile = scale_tile(weight);
  const uint8_t* codes = row_bytes(weight.codes, row) + first;
  into(out, [&](const auto& put) {
    for (int64_t i = 0; i < count;) {
      const int64_t column = (first + i) / tile.columns;
      const auto scale = at<float>(weight.scales, row / tile.rows, column);
      const int64_t end = std::min(count, (column + 1) * tile.columns - first);
      if (weight.codes.dtype == DType::i8) {
        for (; i < end; ++i) put(i, static_cast<int8_t>(codes[i]), scale);
      } else {
        for (; i < end; ++i) put(i, kE4M3[codes[i]], scale);
      }
    }
  });
}

}  // namespace plumbline
