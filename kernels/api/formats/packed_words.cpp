#include "kernels/api/formats/packed_words.h"

#include "kernels/api/formats/decoding.h"

namespace plumbline {

Weight packed_words_layout(const Weight& given) {
  using namespace decoding;
  const WeightFormat& format = *given.format;
  const int64_t rows = given.rows;
  const int64_t depth = given.depth;
  const int64_t per_word = 32 / format.bits;
  const int64_t words = (rows + per_word - 1) / per_word;
  const int axis = format.by_columns ? 0 : 1;
  const bool is_gptq = format.by_columns && format.id != kAwq.id;
  const bool has_groups = is_gptq || (given.groups && !format.by_columns);
  // With a list of groups, the last may be short.
  const int64_t groups = has_groups && given.scales.rank == 2
                             ? std::max<int64_t>(given.scales.shape[axis], 1)
                             : count_along(given.scales, axis, depth, usual_groups(depth));
  Weight due{&format, rows, depth};
  if (has_groups) due.groups = shaped(DType::i32, {depth});
  if (format.by_columns) {
    due.codes = shaped(DType::i32, {is_gptq ? depth / per_word : depth, is_gptq ? rows : words});
    due.scales = shaped(DType::f32, {groups, rows});
    due.zeros = shaped(DType::i32, {groups, words});
    return due;
  }
  due.codes = shaped(DType::i32, {rows, depth / per_word});
  due.scales = shaped(DType::f32, {rows, groups});
  if (given.zeros) due.zeros = shaped(DType::i32, {words, groups});
  return due;
}

void decode_packed_words(const Weight& weight, int64_t row, int64_t first, int64_t count,
                         const WeightTerms& out) {
  using namespace decoding;
  const int bits = weight.format->bits;
  const int per_word = 32 / bits;
  const int mask = (1 << bits) - 1;
  const bool by_columns = weight.format->by_columns;
  const bool is_awq = weight.format->id == kAwq.id;
  // Of a word that holds several rows.
  const int64_t word = row / per_word;
  const int64_t slot = is_awq ? row % 8 / 2 + row % 2 * 4 : row % per_word;
  const auto field = [&](const TensorView& words, int64_t i, int64_t j, int64_t place) {
    return static_cast<int>(at<uint32_t>(words, i, j) >> place * bits) & mask;
  };
  const auto zero_of = [&](int64_t group) {
    if (by_columns) return (field(weight.zeros, group, word, slot) + (is_awq ? 0 : 1)) & mask;
    return weight.zeros ? field(weight.zeros, word, group, slot) : 1 << (bits - 1);
  };
  const auto code_of = [&](int64_t k) {
    if (is_awq) return field(weight.codes, k, word, slot);
    const int64_t index = bits == 4 ? k / 8 : k / 4;
    const int64_t place = k - index * per_word;
    return by_columns ? field(weight.codes, index, row, place)
                      : field(weight.codes, row, index, place);
  };
  const int64_t width = weight.depth / weight.scales.shape[by_columns ? 0 : 1];
  into(out, [&](const auto& put) {
    for (int64_t k = first; k < first + count;) {
      const int64_t group = weight.groups ? at<int32_t>(weight.groups.bytes_at(k)) : k / width;
      const int64_t end = weight.groups ? k + 1 : std::min(first + count, (group + 1) * width);
      const float scale =
          by_columns ? at<float>(weight.scales, group, row) : at<float>(weight.scales, row, group);
      const int zero = zero_of(group);
      for (; k < end; ++k) put(k - first, static_cast<float>(code_of(k) - zero), scale);
    }
  });
}

}  // namespace plumbline
