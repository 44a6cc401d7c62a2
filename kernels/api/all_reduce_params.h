#pragma once

// The op that ends a block whose heads or channels are split among ranks. The conventions of
// params.h hold here too.

#include "kernels/api/params.h"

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

void validate(const AllReduceParams& params);

}  // namespace plumbline
