#pragma once

#include "kernels/api/ops/cache_append.h"

namespace plumbline {

// Rotates pair i of every head by positions[b, t] * inv_freq[i], and scales it by `amplitude`.
// Of P pairs, pair i is channels (i, i + P), or (2i, 2i + 1) if interleaved. Channels from 2P on
// are copied. With `pair_axes` a token has A positions, and pair i takes positions[b, t,
// pair_axes[i]].
//
// With `cache_offsets` the op is fused with the cache append: k_out and v_out are caches
// [B, S, Hkv, D], and token t of sequence b goes to slot cache_offsets[b] + t.
struct RopeParams {
  static constexpr std::string_view kName = "rope";

  TensorView q, q_out;       // [B, T, H, D]
  TensorView k, k_out;       // optional [B, T, Hkv, D]
  TensorView v, v_out;       // only with cache_offsets; copied unchanged
  TensorView positions;      // int32 [B, T], or [B, T, A]
  TensorView inv_freq;       // fp32 [P], where P is at most D/2
  TensorView cache_offsets;  // optional int32 [B]
  float amplitude = 1;
  bool interleaved = false;
  TensorView pair_axes;  // optional int32 [P]; the caller keeps them below A

  int64_t pairs() const { return inv_freq.width(); }

  static void tensors(auto& self, auto&& visit) {
    visit("q", self.q, Role::input);
    visit("k", self.k, Role::input);
    visit("v", self.v, Role::input);
    visit("positions", self.positions, Role::input);
    visit("inv_freq", self.inv_freq, Role::weight);
    visit("pair_axes", self.pair_axes, Role::weight);
    visit("cache_offsets", self.cache_offsets, Role::input);
    visit("q_out", self.q_out, Role::output);
    visit("k_out", self.k_out, Role::output);
    visit("v_out", self.v_out, Role::output);
  }
  static void scalars(auto& self, auto&& visit) {
    visit("amplitude", self.amplitude);
    visit("interleaved", self.interleaved);
  }
};

inline void validate(const RopeParams& params) {
  const OperandChecks check(RopeParams::kName);
  check.leading("q", params.q, 4);
  const auto [batch, tokens, heads, dim] = params.q.shape;
  check.that(dim % 2 == 0, "head_dim (" + std::to_string(dim) + ") must be even");
  check.like("q_out", params.q_out, params.q);
  std::vector positions = {batch, tokens};
  if (params.pair_axes) positions.push_back(std::max<int64_t>(params.positions.shape[2], 1));
  check.shaped("positions", params.positions, DType::i32, positions);
  const int64_t pairs = params.inv_freq ? std::clamp<int64_t>(params.pairs(), 1, dim / 2) : dim / 2;
  check.shaped("inv_freq", params.inv_freq, DType::f32, {pairs});
  check.optional("pair_axes", params.pair_axes, DType::i32, {pairs});
  if (params.k || params.k_out || params.cache_offsets) {
    check.leading("k", params.k, 4);
    check.shaped("k", params.k, params.q.dtype, {batch, tokens, params.k.shape[2], dim});
  }
  if (params.cache_offsets) {
    return validate(
        CacheAppendParams{params.k, params.v, params.k_out, params.v_out, params.cache_offsets});
  }
  check.that(!params.v && !params.v_out, "v and v_out need cache_offsets");
  if (params.k) check.like("k_out", params.k_out, params.k);
}

}  // namespace plumbline
