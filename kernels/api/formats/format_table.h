#pragma once

#include "kernels/api/formats/mxfp4.h"

namespace plumbline {

inline constexpr std::array kWeightFormats = {&kDense, &kMxfp4};

// Null if there is none.
inline const WeightFormat* format_named(std::string_view name) {
  const auto* found = std::ranges::find(kWeightFormats, name, &WeightFormat::name);
  return found != kWeightFormats.end() ? *found : nullptr;
}

// That of an op's matrix, whose scales may be absent.
inline const WeightFormat& format_of(const TensorView& /*codes*/, const TensorView& scales) {
  return scales ? kMxfp4 : kDense;
}

}  // namespace plumbline
