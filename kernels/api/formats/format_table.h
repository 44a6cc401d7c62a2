#pragma once

#include "kernels/api/formats/ggml_blocks.h"
#include "kernels/api/formats/mxfp4.h"
#include "kernels/api/formats/nvfp4.h"
#include "kernels/api/formats/packed_words.h"
#include "kernels/api/formats/scaled_bytes.h"

namespace plumbline {

inline constexpr std::array kWeightFormats = {
    &kDense,     &kMxfp4,     &kQ8_0,       &kQ4_0,       &kQ4_1,     &kQ5_0,  &kQ5_1,
    &kQ2_K,      &kQ3_K,      &kQ4_K,       &kQ5_K,       &kQ6_K,     &kIq4Nl, &kIq4Xs,
    &kMxfp4Gguf, &kFp8Tensor, &kFp8Channel, &kFp8Group,   &kFp8Block, &kInt8,  &kGptq,
    &kGptq8,     &kAwq,       &kInt4Packed, &kInt8Packed, &kNvfp4};

// Null if there is none.
const WeightFormat* format_named(std::string_view name);
const WeightFormat* format_numbered(FormatId id);
// Throws std::invalid_argument if there is none.
const WeightFormat& format_of(FormatId id);

}  // namespace plumbline
