#pragma once

#include <cstdint>
#include <optional>
#include <string_view>

#include "kernels/api/dtype.h"

namespace plumbline {

// Nothing for any name but "int8" and "fp8".
constexpr std::optional<DType> codes_named(std::string_view name) {
  for (const DType codes : {DType::i8, DType::f8}) {
    if (name == name_of(codes)) return codes;
  }
  return std::nullopt;
}

// How many scales a cached row has unless a case says otherwise. int8 has one for each 32 channels;
// fp8, whose codes carry their own exponents, has one in all.
constexpr int64_t usual_scale_count(DType codes, int64_t head_dim) {
  return codes == DType::i8 && head_dim % 32 == 0 ? head_dim / 32 : 1;
}

}  // namespace plumbline
