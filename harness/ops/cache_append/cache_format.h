#pragma once

#include <cstdint>

#include "kernels/api/dtype.h"

namespace plumbline {

// How many scales a cached row has unless a case says otherwise. int8 has one for each 32 channels;
// fp8, whose codes carry their own exponents, has one in all.
constexpr int64_t usual_scale_count(DType codes, int64_t head_dim) {
  return codes == DType::i8 && head_dim % 32 == 0 ? head_dim / 32 : 1;
}

}  // namespace plumbline
