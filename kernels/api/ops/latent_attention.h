#pragma once

#include "kernels/api/ops/attention.h"

namespace plumbline {

enum class LatentForm : uint8_t { either, absorbed, expanded };

// Causal attention over a compressed cache. A slot holds L latent channels c and then a rotated key
// r of R channels, which all heads share. `expansion` has a block of rows [Wk; Wv] for each head,
// whose key is (Wk c, r) and whose value is Wv c.
//
// The expanded form computes those keys and values. The absorbed form turns the first N channels of
// a query by Wk^T instead, attends to the cache as it lies, and applies Wv last. Without
// `expansion` the op is that middle step alone: N = V = L.
struct LatentAttentionParams {
  static constexpr std::string_view kName = "latent_attention";

  TensorView q;          // [B, T, H, N + R]
  TensorView k;          // [B, S, 1, L + R]
  TensorView expansion;  // optional [H * (N + V), L]
  TensorView out;        // [B, T, H, V]
  TensorView mask;       // optional bool; this and the rest are as in AttentionParams
  TensorView lse, kv_lens, kv_starts, page_table;
  float scale = 1;
  LatentForm form = LatentForm::either;  // asks for one, where there is an expansion

  int64_t slots() const { return k.shape[1] * (page_table ? page_table.width() : 1); }
  int64_t latent_dim() const { return expansion ? expansion.width() : out.width(); }
  int64_t rope_dim() const { return k.width() - latent_dim(); }
  int64_t plain_dim() const { return q.width() - rope_dim(); }  // N

  // [H, N, L] and [H, V, L]
  TensorView key_expansion() const {
    return expansion.split(0, q.shape[2]).slice(1, 0, plain_dim());
  }
  TensorView value_expansion() const {
    return expansion.split(0, q.shape[2]).slice(1, plain_dim(), out.width());
  }

  // The middle step of the absorbed form, from [B, T, H, L + R] to [B, T, H, L].
  AttentionParams on_latents(const TensorView& queries, const TensorView& results) const {
    return {.q = queries,
            .k = k,
            .v = k.slice(3, 0, latent_dim()),
            .out = results,
            .lse = lse,
            .mask = mask,
            .kv_lens = kv_lens,
            .kv_starts = kv_starts,
            .scale = scale,
            .causal = true,
            .page_table = page_table};
  }

  // The multiply-adds of one head in a form, for some query-key pairs, queries and keys.
  double products(LatentForm in, double pairs, double queries, double keys) const {
    const auto turn = static_cast<double>((plain_dim() + out.width()) * latent_dim());
    if (in == LatentForm::expanded)
      return pairs * static_cast<double>(q.width() + out.width()) + keys * turn;
    return pairs * static_cast<double>(k.width() + latent_dim()) + (expansion ? queries * turn : 0);
  }

  // The form that was asked for, or the one with fewer products on a full cache.
  LatentForm chosen_form() const {
    if (!expansion) return LatentForm::absorbed;
    if (form != LatentForm::either) return form;
    const auto tokens = static_cast<double>(q.shape[1]);
    const auto keys = static_cast<double>(slots());
    const double pairs = tokens * (keys - (tokens - 1) / 2);
    return products(LatentForm::absorbed, pairs, tokens, keys) <
                   products(LatentForm::expanded, pairs, tokens, keys)
               ? LatentForm::absorbed
               : LatentForm::expanded;
  }

  static void tensors(auto& self, auto&& visit) {
    visit("q", self.q, Role::input);
    visit("k", self.k, Role::input);
    visit("expansion", self.expansion, Role::weight);
    visit("mask", self.mask, Role::input);
    visit("kv_lens", self.kv_lens, Role::input);
    visit("kv_starts", self.kv_starts, Role::input);
    visit("page_table", self.page_table, Role::input);
    visit("out", self.out, Role::output);
    visit("lse", self.lse, Role::output);
  }
  static void scalars(auto& self, auto&& visit) {
    visit("scale", self.scale);
    visit("form", self.form);
  }
};

inline void validate(const LatentAttentionParams& params) {
  const OperandChecks check(LatentAttentionParams::kName);
  check.leading("q", params.q, 4);
  check.leading("k", params.k, 4);
  check.leading("out", params.out, 4);
  const auto [batch, tokens, heads, dim] = params.q.shape;
  const DType dtype = params.q.dtype;
  check.shaped("out", params.out, dtype, {batch, tokens, heads, params.out.width()});
  check.that(params.k.shape[2] == 1, "k is " + describe(params.k) + ", but it has one head");
  if (params.expansion) check.leading("expansion", params.expansion, 2);
  check.that(params.rope_dim() >= 0 && params.plain_dim() > 0,
             "the widths of q, k and the latents leave no room for the rotated channels");
  check.optional("expansion", params.expansion, dtype,
                 {heads * (params.plain_dim() + params.out.width()), params.latent_dim()});
  check.that(params.expansion || dim == params.k.width(),
             "without an expansion, q must be as wide as k");
  check.that(params.form <= (params.expansion ? LatentForm::expanded : LatentForm::absorbed),
             "form must be either, absorbed or, with an expansion, expanded");
  check.that(!params.mask || params.mask.dtype == DType::boolean, "mask must be bool");
  const auto rows = [&](int64_t width) {
    return TensorView::dense(nullptr, dtype,
                             {params.q.shape[0], params.q.shape[1], params.q.shape[2], width});
  };
  validate(params.on_latents(rows(params.k.width()), rows(params.latent_dim())));
}

}  // namespace plumbline
