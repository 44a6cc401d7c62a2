#pragma once

// The block formats of GGUF. A block holds its own scales, so the codes are the only part.
// ggml_blocks.cpp gives the fields of each.

#include "kernels/api/formats/weight_format.h"

namespace plumbline {

Weight ggml_layout(const Weight& given);
void decode_ggml(const Weight&, int64_t row, int64_t first, int64_t count, const WeightTerms&);

constexpr WeightFormat ggml_blocks(std::string_view name, int32_t id, int bits, int64_t values,
                                   int64_t bytes, Rounding input) {
  return {name, FormatId{id}, bits, values, bytes, ggml_layout, decode_ggml, input};
}

inline constexpr WeightFormat kQ4_0 = ggml_blocks("q4_0", 2, 4, 32, 18, Rounding::input_q8_0);
inline constexpr WeightFormat kQ4_1 = ggml_blocks("q4_1", 3, 4, 32, 20, Rounding::input_q8_1);
inline constexpr WeightFormat kQ5_0 = ggml_blocks("q5_0", 6, 5, 32, 22, Rounding::input_q8_0);
inline constexpr WeightFormat kQ5_1 = ggml_blocks("q5_1", 7, 5, 32, 24, Rounding::input_q8_1);
inline constexpr WeightFormat kQ8_0 = ggml_blocks("q8_0", 8, 8, 32, 34, Rounding::input_q8_0);
inline constexpr WeightFormat kQ2_K = ggml_blocks("q2_k", 10, 2, 256, 84, Rounding::input_q8_k);
inline constexpr WeightFormat kQ3_K = ggml_blocks("q3_k", 11, 3, 256, 110, Rounding::input_q8_k);
inline constexpr WeightFormat kQ4_K = ggml_blocks("q4_k", 12, 4, 256, 144, Rounding::input_q8_k);
inline constexpr WeightFormat kQ5_K = ggml_blocks("q5_k", 13, 5, 256, 176, Rounding::input_q8_k);
inline constexpr WeightFormat kQ6_K = ggml_blocks("q6_k", 14, 6, 256, 210, Rounding::input_q8_k);
inline constexpr WeightFormat kIq4Nl = ggml_blocks("iq4_nl", 20, 4, 32, 18, Rounding::input_q8_0);
inline constexpr WeightFormat kIq4Xs = ggml_blocks("iq4_xs", 23, 4, 256, 136, Rounding::input_q8_k);
inline constexpr WeightFormat kMxfp4Gguf =
    ggml_blocks("mxfp4_gguf", 39, 4, 32, 17, Rounding::input_q8_0);

// What the 16 codes of IQ4_NL and IQ4_XS stand for.
inline constexpr std::array<int8_t, 16> kIq4Levels = {-127, -104, -83, -65, -49, -35, -22, -10,
                                                      1,    13,   25,  38,  53,  69,  89,  113};

}  // namespace plumbline
