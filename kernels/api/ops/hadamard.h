#pragma once

#include "kernels/api/operand_checks.h"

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

// The largest order that stays within each head.
constexpr int64_t hadamard_order(int64_t head_dim) {
  const int64_t order = head_dim & -head_dim;
  return order < HadamardParams::kMaxOrder ? order : HadamardParams::kMaxOrder;
}

inline void validate(const HadamardParams& params) {
  const OperandChecks check(HadamardParams::kName);
  check.leading("x", params.x, 2);
  check.like("out", params.out, params.x);
  check.that(params.order > 0 && hadamard_order(params.order) == params.order &&
                 params.x.width() % params.order == 0,
             "order (" + std::to_string(params.order) + ") must be a power of two, up to " +
                 std::to_string(HadamardParams::kMaxOrder) + ", that divides the row");
}

}  // namespace plumbline
