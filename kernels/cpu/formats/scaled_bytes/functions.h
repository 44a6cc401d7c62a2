#pragma once

#include "kernels/api/formats/scaled_bytes.h"
#include "kernels/cpu/tensor_access.h"

namespace plumbline::cpu {

struct Fp8Functions {
  // out[i] is row `first + i` times x, in fp32. A scale's columns are whole chunks.
  void (*dot)(const Weight& weight, int64_t first, int64_t count, const float* x, float* out);
};

}  // namespace plumbline::cpu
