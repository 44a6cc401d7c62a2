#pragma once

#include "kernels/cpu/simd/target.h"

namespace plumbline::cpu {

// One vector against a head's rows of the expansion. The floats are padded to whole vectors.
struct ExpansionFunctions {
  // sums = the sum of factors[i] * rows[i]
  void (*mix_rows)(const float* factors, const Rows& rows, int64_t width, float* sums);
  // dots[i] = x . rows[i]
  void (*dot_each_row)(const float* x, const Rows& rows, int64_t width, float* dots);
};

}  // namespace plumbline::cpu
