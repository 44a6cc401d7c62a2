#pragma once

#include "kernels/api/operand_checks.h"

namespace plumbline {

// out[n] = the sum over r of parts[n, r], in any order.
//
// A kernel sees the partial sums of all R ranks, as one that reads its peers' memory does. In one
// rank's graph R is 1, and the communicator brings the others; see docs/tensor-parallel.md.
struct AllReduceParams {
  static constexpr std::string_view kName = "all_reduce";

  TensorView parts;  // [N, R, F]
  TensorView out;    // [N, F]

  static void tensors(auto& self, auto&& visit) {
    visit("parts", self.parts, Role::input);
    visit("out", self.out, Role::output);
  }
  static void scalars(auto&, auto&&) {}
};

inline void validate(const AllReduceParams& params) {
  const OperandChecks check(AllReduceParams::kName);
  check.leading("parts", params.parts, 3);
  check.shaped("out", params.out, params.parts.dtype,
               {params.parts.shape[0], params.parts.width()});
}

}  // namespace plumbline
