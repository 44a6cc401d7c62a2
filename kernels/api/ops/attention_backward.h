#pragma once

#include "kernels/api/ops/attention.h"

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
  AttentionParams forward() const {
    return {.q = q,
            .k = k,
            .v = v,
            .out = out,
            .lse = lse,
            .kv_lens = kv_lens,
            .kv_starts = kv_starts,
            .scale = scale,
            .softcap = softcap,
            .window = window,
            .causal = causal};
  }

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

inline void validate(const AttentionBackwardParams& params) {
  const OperandChecks check(AttentionBackwardParams::kName);
  validate(params.forward());
  const auto [batch, tokens, heads, dim] = params.q.shape;
  check.that(params.k.dtype == params.q.dtype, "k and v must have the dtype of q");
  check.shaped("lse", params.lse, DType::f32, {batch, tokens, heads});
  check.like("v", params.v, params.k);
  check.like("dout", params.dout, params.q);
  check.like("dq", params.dq, params.q);
  check.like("dk", params.dk, params.k);
  check.like("dv", params.dv, params.k);
}

}  // namespace plumbline
