#pragma once

#include <cmath>

#include "kernels/api/ops/cache_append.h"

namespace plumbline {

// out = softmax(softcap(scale * q.k) + mask) v. Query head h reads KV head h / (H / Hkv).
//
// Sequence b owns the key slots [kv_starts[b], kv_lens[b]); the others may hold anything, NaN too.
// Its query t stands at slot p = kv_lens[b] - T + t, which aligns the causal mask bottom-right.
// ALiBi subtracts slope * |p - j| from the score of slot j, after the soft-cap.
// A row that sees no key gives zeros, and a log-sum-exp of -infinity (or its sink).
struct AttentionParams {
  static constexpr std::string_view kName = "attention";

  TensorView q;          // [B, T, H, D]
  TensorView k, v;       // [B, S, Hkv, D]; unless quantised, V's heads may have another size
  TensorView out;        // [B, T, H, that size]
  TensorView lse;        // optional fp32 [B, T, H]: natural log of the softmax denominator
  TensorView mask;       // optional [B, H, T, S]: bool (true is visible), or added to the scores
  TensorView sinks;      // optional fp32 [H]: one more logit, in the denominator only
  TensorView kv_lens;    // optional int32 [B]; S if absent
  TensorView kv_starts;  // optional int32 [B]: left padding; 0 if absent
  float scale = 1;
  float softcap = 0;     // s becomes softcap * tanh(s / softcap); 0 for none
  int64_t window = 0;    // only keys j > p - window are visible; 0 for none
  bool causal = false;   // only keys j <= p are visible
  bool vanilla = false;  // asks for the kernel that holds whole score rows, not the flash one

  TensorView q_lens;      // optional int32 [B]: all but the last q_lens[b] queries see no key
  TensorView page_table;  // optional int32 [B, P]
  TensorView k_scales, v_scales;  // if quantised
  TensorView alibi_slopes;        // optional fp32 [H]

  int64_t slots() const { return k.shape[1] * (page_table ? page_table.width() : 1); }

  static void tensors(auto& self, auto&& visit) {
    visit("q", self.q, Role::input);
    visit("k", self.k, Role::input);
    visit("v", self.v, Role::input);
    visit("mask", self.mask, Role::input);
    visit("sinks", self.sinks, Role::weight);
    visit("kv_lens", self.kv_lens, Role::input);
    visit("kv_starts", self.kv_starts, Role::input);
    visit("q_lens", self.q_lens, Role::input);
    visit("page_table", self.page_table, Role::input);
    visit("k_scales", self.k_scales, Role::input);
    visit("v_scales", self.v_scales, Role::input);
    visit("alibi_slopes", self.alibi_slopes, Role::weight);
    visit("out", self.out, Role::output);
    visit("lse", self.lse, Role::output);
  }
  static void scalars(auto& self, auto&& visit) {
    visit("scale", self.scale);
    visit("softcap", self.softcap);
    visit("window", self.window);
    visit("causal", self.causal);
    visit("vanilla", self.vanilla);
  }
};

inline void validate(const AttentionParams& params) {
  const OperandChecks check(AttentionParams::kName);
  check.leading("q", params.q, 4);
  const auto [batch, tokens, heads, dim] = params.q.shape;
  const int64_t kv_heads = params.k.shape[2];
  const int64_t value_dim =
      params.v.rank == 4 && params.v.width() > 0 && !params.k_scales ? params.v.width() : dim;
  check_cache(check, params, params.q, params.k, params.v, kv_heads, value_dim, "");
  check.shaped("out", params.out, params.q.dtype, {batch, tokens, heads, value_dim});
  check.that(heads % kv_heads == 0, "heads (" + std::to_string(heads) +
                                        ") must be a multiple of kv_heads (" +
                                        std::to_string(kv_heads) + ")");
  check.optional("lse", params.lse, DType::f32, {batch, tokens, heads});
  check.optional("mask", params.mask,
                 params.mask.dtype == DType::boolean ? DType::boolean : params.q.dtype,
                 {batch, heads, tokens, params.slots()});
  check.optional("sinks", params.sinks, DType::f32, {heads});
  check.optional("alibi_slopes", params.alibi_slopes, DType::f32, {heads});
  check.optional("kv_lens", params.kv_lens, DType::i32, {batch});
  check.optional("q_lens", params.q_lens, DType::i32, {batch});
  check.optional("kv_starts", params.kv_starts, DType::i32, {batch});
  check.that(std::isfinite(params.scale) && params.scale > 0, "scale must be positive and finite");
  check.that(std::isfinite(params.softcap) && params.softcap >= 0,
             "softcap must be finite and not negative");
  check.that(params.window >= 0, "window must not be negative");
}

}  // namespace plumbline
