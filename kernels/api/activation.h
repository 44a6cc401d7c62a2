#pragma once

#include <cstdint>

namespace plumbline {

enum class Activation : uint8_t { silu, gelu_tanh, gelu_erf, relu };

}  // namespace plumbline
