#pragma once

#include <optional>
#include <string_view>

#include "kernels/api/dtype.h"

namespace plumbline {

// A compute dtype as torch, NumPy, safetensors or ggml spell it, in either case: "torch.bfloat16",
// "BF16", "half".
std::optional<DType> dtype_spelled(std::string_view text);

}  // namespace plumbline
