#pragma once

#include "kernels/api/params.h"

namespace plumbline {

// Multiplies each run of `order` channels by Sylvester's Hadamard matrix over sqrt(order), whose
// entry (i, j) has the sign of (-1)^popcount(i & j). The rotation is its own inverse and keeps dot
// products, and it spreads an outlier over the run, which suits a quantised cache.
struct HadamardParams {
  static constexpr std::string_view kName = "hadamard";
  static constexpr int64_t kMaxOrder = 1024;

  TensorView x, out;  // [N, F]
  int64_t order = 1;  // a power of two that divides F

  static void tensors(auto& self, auto&& visit) {
    visit("x", self.x, Role::input);
    visit("out", self.out, Role::output);
  }
  static void scalars(auto& self, auto&& visit) { visit("order", self.order); }
};

void validate(const HadamardParams& params);

// The largest order that stays within each head.
constexpr int64_t hadamard_order(int64_t head_dim) {
  const int64_t order = head_dim & -head_dim;
  return order < HadamardParams::kMaxOrder ? order : HadamardParams::kMaxOrder;
}

}  // namespace plumbline
