#pragma once

#include <optional>
#include <string_view>

#include "kernels/api/dtype.h"

namespace plumbline {

// A compute dtype as torch, NumPy, safetensors or ggml spell it, in either case: "torch.bfloat16",
// "BF16", "half".
std::optional<DType> dtype_spelled(std::string_view text);

// Nothing for any name but "int8" and "fp8".
constexpr std::optional<DType> codes_named(std::string_view name) {
  for (const DType codes : {DType::i8, DType::f8}) {
    if (name == name_of(codes)) return codes;
  }
  return std::nullopt;
}

}  // namespace plumbline
