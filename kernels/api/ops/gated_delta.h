#pragma once

#include "kernels/api/operand_checks.h"

namespace plumbline {

// The gated delta rule. Each value head keeps a state S of K by V, and for each token in turn
//   S = exp(decay) S;  u = beta (v - S^T k);  S = S + k u^T;  out = scale S^T q
// Value head h takes the q and k of key head h / (H / Hk).
//
// With `log_rates` the two gates arrive as they are projected: the decay stands for
// -exp(log_rates) softplus(decay + decay_bias), and beta for its sigmoid.
struct GatedDeltaParams {
  static constexpr std::string_view kName = "gated_delta";
  static constexpr bool kIsRecurrent = true;
  static constexpr float kNormEps = 1e-6F;

  TensorView q, k;                   // [B, T, Hk, K]
  TensorView v, out;                 // [B, T, H, V]
  TensorView decay, beta;            // [B, T, H], each of the dtype or fp32
  TensorView log_rates, decay_bias;  // optional, together, fp32 [H]
  // Each optional, fp32 [B, H, K, V]. An absent state is zeros. The two may be one tensor.
  TensorView state, state_out;
  // Optional int32 [B]. The tokens from lengths[b] on give zeros, and leave the state as it is.
  TensorView lengths;
  float scale = 1;
  bool normalise = false;  // q and k are first divided by sqrt(their sum of squares + kNormEps)

  static void tensors(auto& self, auto&& visit) {
    visit("q", self.q, Role::input);
    visit("k", self.k, Role::input);
    visit("v", self.v, Role::input);
    visit("decay", self.decay, Role::input);
    visit("beta", self.beta, Role::input);
    visit("log_rates", self.log_rates, Role::weight);
    visit("decay_bias", self.decay_bias, Role::weight);
    visit("state", self.state, Role::input);
    visit("lengths", self.lengths, Role::input);
    visit("out", self.out, Role::output);
    visit("state_out", self.state_out, Role::output);
  }
  static void scalars(auto& self, auto&& visit) {
    visit("scale", self.scale);
    visit("normalise", self.normalise);
  }

  TensorView state_layout() const {
    return TensorView::dense(nullptr, DType::f32, {q.shape[0], v.shape[2], q.width(), v.width()});
  }
};

inline void validate(const GatedDeltaParams& params) {
  const OperandChecks check(GatedDeltaParams::kName);
  check.leading("q", params.q, 4);
  check.leading("v", params.v, 4);
  const auto [batch, tokens, key_heads, dim] = params.q.shape;
  const int64_t heads = params.v.shape[2];
  check.like("k", params.k, params.q);
  check.shaped("v", params.v, params.q.dtype, {batch, tokens, heads, params.v.width()});
  check.like("out", params.out, params.v);
  check.that(heads % key_heads == 0, "value_heads (" + std::to_string(heads) +
                                         ") must be a multiple of key_heads (" +
                                         std::to_string(key_heads) + ")");
  const TensorView gate = TensorView::dense(nullptr, params.q.dtype, {batch, tokens, heads});
  check.like_or_wide("decay", params.decay, gate);
  check.like_or_wide("beta", params.beta, gate);
  if (params.log_rates || params.decay_bias) {
    check.shaped("log_rates", params.log_rates, DType::f32, {heads});
    check.shaped("decay_bias", params.decay_bias, DType::f32, {heads});
  }
  if (params.state) check.like("state", params.state, params.state_layout());
  if (params.state_out) check.like("state_out", params.state_out, params.state_layout());
  check.optional("lengths", params.lengths, DType::i32, {batch});
  check.that(std::isfinite(params.scale) && params.scale > 0, "scale must be positive and finite");
}

}  // namespace plumbline
