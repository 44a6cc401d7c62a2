#pragma once

#include "kernels/cpu/simd/target.h"

namespace plumbline::cpu {

struct AppendFunctions {
  // To int8 and to fp8. It takes up to L rows, whose blocks are whole vectors.
  std::array<void (*)(const Rows& from, const QuantisedRows& to, const Rows& to_prefetch), 2>
      quantise_rows;
  // With non-temporal stores, of whole aligned lines.
  void (*stream_rows)(const Rows& from, const Rows& to, int64_t bytes);
};

}  // namespace plumbline::cpu
