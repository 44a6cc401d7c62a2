#pragma once

#include "kernels/api/operand_checks.h"

namespace plumbline {

// A short convolution of each channel along its sequence:
//   out[t] = bias + the sum over i < W of weight[i] x[t - (W - 1) + i], and then its SiLU if asked.
// The state holds the W - 1 rows of x before the first token, the oldest first.
struct CausalConvParams {
  static constexpr std::string_view kName = "causal_conv";
  static constexpr bool kIsRecurrent = true;
  static constexpr int64_t kMaxTaps = 8;

  TensorView x, out;  // [B, T, C]
  TensorView weight;  // [C, W], or [C, 1, W] as PyTorch keeps it
  TensorView bias;    // optional [C]
  // Each optional, [B, W - 1, C]. An absent state is zeros. The two may be one tensor.
  TensorView state, state_out;
  // Optional int32 [B]. The tokens from lengths[b] on give zeros, and stay out of the state.
  TensorView lengths;
  bool silu = false;

  int64_t taps() const { return weight.width(); }
  TensorView state_layout() const {
    return TensorView::dense(nullptr, x.dtype, {x.shape[0], taps() - 1, x.width()});
  }

  static void tensors(auto& self, auto&& visit) {
    visit("x", self.x, Role::input);
    visit("weight", self.weight, Role::weight);
    visit("bias", self.bias, Role::weight);
    visit("state", self.state, Role::input);
    visit("lengths", self.lengths, Role::input);
    visit("out", self.out, Role::output);
    visit("state_out", self.state_out, Role::output);
  }
  static void scalars(auto& self, auto&& visit) { visit("silu", self.silu); }
};

inline void validate(const CausalConvParams& params) {
  const OperandChecks check(CausalConvParams::kName);
  check.leading("x", params.x, 3);
  check.like("out", params.out, params.x);
  check.leading("weight", params.weight, params.weight.rank == 3 ? 3 : 2);
  check.that(params.taps() >= 2 && params.taps() <= CausalConvParams::kMaxTaps,
             "weight must have from 2 to " + std::to_string(CausalConvParams::kMaxTaps) + " taps");
  std::vector weight = {params.x.width(), params.taps()};
  if (params.weight.rank == 3) weight.insert(weight.begin() + 1, 1);
  check.shaped("weight", params.weight, params.x.dtype, weight);
  check.optional("bias", params.bias, params.x.dtype, {params.x.width()});
  if (params.state) check.like("state", params.state, params.state_layout());
  if (params.state_out) check.like("state_out", params.state_out, params.state_layout());
  check.optional("lengths", params.lengths, DType::i32, {params.x.shape[0]});
}

}  // namespace plumbline
