#pragma once

// Unsigned codes packed into int32 words, the first in the lowest bits. A value is (code - zero)
// times the fp32 scale of its group. With n codes to a word and G groups in a row:
//
//            codes               scales     zeros                 groups
//   gptq     [depth / n, rows]   [G, rows]  [G, rows / n], less 1  required
//   awq      [depth, rows / n]   [G, rows]  [G, rows / n]          none
//   packed   [rows, depth / n]   [rows, G]  optional [rows / n, G]  optional
//
// An AWQ word holds the rows 0 2 4 6 1 3 5 7. The last form is compressed-tensors', and its zero is
// the middle code if there is none. Without `groups`, neighbouring columns share a scale.

#include "kernels/api/formats/weight_format.h"

namespace plumbline {

Weight packed_words_layout(const Weight& given);
void decode_packed_words(const Weight&, int64_t row, int64_t first, int64_t count,
                         const WeightTerms&);

constexpr WeightFormat packed_words(std::string_view name, int32_t id, int bits, bool by_columns) {
  return {.name = name,
          .id = FormatId{id},
          .bits = bits,
          .block_values = 32 / bits,
          .layout = packed_words_layout,
          .decode = decode_packed_words,
          .by_columns = by_columns,
          .joined_rows = 32 / bits};
}

inline constexpr WeightFormat kGptq = packed_words("gptq", 120, 4, true);
inline constexpr WeightFormat kGptq8 = packed_words("gptq8", 121, 8, true);
inline constexpr WeightFormat kAwq = packed_words("awq", 122, 4, true);
inline constexpr WeightFormat kInt4Packed = packed_words("int4_packed", 123, 4, false);
inline constexpr WeightFormat kInt8Packed = packed_words("int8_packed", 124, 8, false);

}  // namespace plumbline
