#pragma once

// The backward ops, under the conventions of params.h. For a forward tensor x, dx is the gradient
// of the loss with respect to it, and has its shape. Gradients are written, not accumulated.

#include <cstdint>
#include <string_view>

#include "kernels/api/params.h"

namespace plumbline {

// From what the forward pass saved: p = exp(s - lse) for the scores s, and
//   ds = p * (dout.v - dout.out), times the slope of the soft-cap
//   dq = scale * ds k,  dk = scale * ds^T q,  dv = p^T dout
// dk and dv are summed over the query heads of each group, and are zero in slots that no query
// sees. A query that sees no key has dq = 0. Sinks need no operand, since lse holds them.
struct AttentionBackwardParams {
  static constexpr std::string_view kName = "attention_backward";

  TensorView q, out, dout, dq;    // [B, T, H, D]
  TensorView k, v, dk, dv;        // [B, S, Hkv, D]
  TensorView lse;                 // fp32 [B, T, H]
  TensorView kv_lens, kv_starts;  // these and the scalars are as in AttentionParams
  float scale = 1;
  float softcap = 0;
  int64_t window = 0;
  bool causal = false;

  // The op that wrote out and lse.
  AttentionParams forward() const;

  static void tensors(auto& self, auto&& visit) {
    visit("q", self.q, Role::input);
    visit("k", self.k, Role::input);
    visit("v", self.v, Role::input);
    visit("out", self.out, Role::input);
    visit("lse", self.lse, Role::input);
    visit("dout", self.dout, Role::input);
    visit("kv_lens", self.kv_lens, Role::input);
    visit("kv_starts", self.kv_starts, Role::input);
    visit("dq", self.dq, Role::output);
    visit("dk", self.dk, Role::output);
    visit("dv", self.dv, Role::output);
  }
  static void scalars(auto& self, auto&& visit) {
    visit("scale", self.scale);
    visit("softcap", self.softcap);
    visit("window", self.window);
    visit("causal", self.causal);
  }
};

// Rotates the gradients of RoPE's outputs back by the same angles, and scales them by `amplitude`.
struct RopeBackwardParams {
  static constexpr std::string_view kName = "rope_backward";

  TensorView dq_out, dq;  // [B, T, H, D]
  TensorView dk_out, dk;  // optional [B, T, Hkv, D]
  TensorView positions;   // int32 [B, T]
  TensorView inv_freq;    // fp32 [D/2]
  float amplitude = 1;
  bool interleaved = false;

  // The forward op over these tensors, which differs only in the sign of its angles.
  RopeParams mirrored() const;

  static void tensors(auto& self, auto&& visit) {
    visit("dq_out", self.dq_out, Role::input);
    visit("dk_out", self.dk_out, Role::input);
    visit("positions", self.positions, Role::input);
    visit("inv_freq", self.inv_freq, Role::weight);
    visit("dq", self.dq, Role::output);
    visit("dk", self.dk, Role::output);
  }
  static void scalars(auto& self, auto&& visit) {
    visit("amplitude", self.amplitude);
    visit("interleaved", self.interleaved);
  }
};

// With r = 1 / sqrt(mean(x^2) + eps), n = r * x and g = dout * (weight_offset + weight):
//   dx = r * (g - n * mean(g * n)) + dsum,  dweight = the sum over all rows of dout * n
// Where the forward op added a residual, x is its `sum`, and dx is the gradient of both addends.
struct RmsNormBackwardParams {
  static constexpr std::string_view kName = "rmsnorm_backward";

  TensorView x, dout, dx;      // [N, F] or [N, H, F]
  TensorView weight, dweight;  // [F]
  TensorView dsum;             // optional, shaped like x: the gradient that passes by the norm
  float eps = 1e-6F;
  float weight_offset = 0;

  static void tensors(auto& self, auto&& visit) {
    visit("x", self.x, Role::input);
    visit("weight", self.weight, Role::weight);
    visit("dout", self.dout, Role::input);
    visit("dsum", self.dsum, Role::input);
    visit("dx", self.dx, Role::output);
    visit("dweight", self.dweight, Role::output);
  }
  static void scalars(auto& self, auto&& visit) {
    visit("eps", self.eps);
    visit("weight_offset", self.weight_offset);
  }
};

// dx = dout weight,  dweight = dout^T x,  dbias = the sum of dout's rows
struct LinearBackwardParams {
  static constexpr std::string_view kName = "linear_backward";

  TensorView x, dx;            // [N, K]
  TensorView weight, dweight;  // [M, K]
  TensorView dout;             // [N, M]
  TensorView dbias;            // optional [M]

  static void tensors(auto& self, auto&& visit) {
    visit("x", self.x, Role::input);
    visit("weight", self.weight, Role::weight);
    visit("dout", self.dout, Role::input);
    visit("dx", self.dx, Role::output);
    visit("dweight", self.dweight, Role::output);
    visit("dbias", self.dbias, Role::output);
  }
  static void scalars(auto&, auto&&) {}
};

// dgate = dout * up * activation'(gate),  dup = dout * activation(gate). ReLU's slope at 0 is 0.
struct GatedActivationBackwardParams {
  static constexpr std::string_view kName = "gated_activation_backward";

  TensorView gate, up, dout, dgate, dup;  // [N, F]
  Activation activation = Activation::silu;

  static void tensors(auto& self, auto&& visit) {
    visit("gate", self.gate, Role::input);
    visit("up", self.up, Role::input);
    visit("dout", self.dout, Role::input);
    visit("dgate", self.dgate, Role::output);
    visit("dup", self.dup, Role::output);
  }
  static void scalars(auto& self, auto&& visit) { visit("activation", self.activation); }
};

void validate(const AttentionBackwardParams& params);
void validate(const RopeBackwardParams& params);
void validate(const RmsNormBackwardParams& params);
void validate(const LinearBackwardParams& params);
void validate(const GatedActivationBackwardParams& params);

}  // namespace plumbline
