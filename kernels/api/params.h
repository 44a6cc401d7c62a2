#pragma once

// One parameter struct per op. Throughout:
// - B sequences, T new tokens, S key slots, H query heads, Hkv KV heads, D head size, N rows.
// - Float tensors share one dtype unless a comment gives another.
// - The last axis has stride 1; the others may have any stride, and nothing need be aligned.
// - Outputs do not overlap inputs.
// - `tensors` and `scalars` list the fields, so that code can copy or marshal any op.

#include <cstdint>
#include <string_view>

#include "kernels/api/tensor.h"

namespace plumbline {

enum class Role : uint8_t {
  input,
  weight,  // constant for as long as a kernel planned with it lives, so it may be repacked
  output,
};

// Two ops work on a KV cache, which may be paged, quantised, or both.
// - Paged: with a `page_table` [B, P], each of the cache's tensors is [pages, page size, Hkv, ...]
//   and S is P * page size. Slot s of sequence b is row s % size of page page_table[b, s / size].
//   Pages may lie in any order, and be named by several sequences or, as a ring, several times by
//   one. An entry may hold anything if no slot of its page is visible, or being written.
// - Quantised: K and V are int8 or fp8 codes. Their fp32 scales have the same first three axes and
//   a last one that divides D; a value is its code times the scale of its block of channels.
//   Attention takes a fixed scale per head or per tensor as one with strides of 0.

// out = softmax(softcap(scale * q.k) + mask) v. Query head h reads KV head h / (H / Hkv).
//
// Sequence b owns the key slots [kv_starts[b], kv_lens[b]); the others may hold anything, NaN too.
// Its query t stands at slot p = kv_lens[b] - T + t, which aligns the causal mask bottom-right.
// A row that sees no key gives zeros, and a log-sum-exp of -infinity (or its sink).
struct AttentionParams {
  static constexpr std::string_view kName = "attention";

  TensorView q;          // [B, T, H, D]
  TensorView k, v;       // [B, S, Hkv, D]
  TensorView out;        // [B, T, H, D]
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

// Rotates pair i of every head by positions[b, t] * inv_freq[i], and scales it by `amplitude`.
// Pair i is channels (i, i + D/2), or (2i, 2i + 1) if interleaved.
//
// With `cache_offsets` the op is fused with the cache append: k_out and v_out are caches
// [B, S, Hkv, D], and token t of sequence b goes to slot cache_offsets[b] + t.
struct RopeParams {
  static constexpr std::string_view kName = "rope";

  TensorView q, q_out;       // [B, T, H, D]
  TensorView k, k_out;       // optional [B, T, Hkv, D]
  TensorView v, v_out;       // only with cache_offsets; copied unchanged
  TensorView positions;      // int32 [B, T]
  TensorView inv_freq;       // fp32 [D/2]
  TensorView cache_offsets;  // optional int32 [B]
  float amplitude = 1;
  bool interleaved = false;

  static void tensors(auto& self, auto&& visit) {
    visit("q", self.q, Role::input);
    visit("k", self.k, Role::input);
    visit("v", self.v, Role::input);
    visit("positions", self.positions, Role::input);
    visit("inv_freq", self.inv_freq, Role::weight);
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

// Copies token t of sequence b to slot cache_offsets[b] + t of each cache. No two tokens may
// meet in one row of a page.
//
// Quantising, a block's scale is its largest magnitude over largest_code(), and a code is the
// nearest to value / scale. A block of zeros has a scale of 0 and codes of 0.
struct CacheAppendParams {
  static constexpr std::string_view kName = "cache_append";

  TensorView k, v;                // [B, T, Hkv, D]
  TensorView k_out, v_out;        // [B, S, Hkv, D]
  TensorView cache_offsets;       // int32 [B]
  TensorView page_table;          // optional int32 [B, P]
  TensorView k_scales, v_scales;  // if quantised

  int64_t slots() const { return k_out.shape[1] * (page_table ? page_table.width() : 1); }

  static void tensors(auto& self, auto&& visit) {
    visit("k", self.k, Role::input);
    visit("v", self.v, Role::input);
    visit("cache_offsets", self.cache_offsets, Role::input);
    visit("page_table", self.page_table, Role::input);
    visit("k_out", self.k_out, Role::output);
    visit("v_out", self.v_out, Role::output);
    visit("k_scales", self.k_scales, Role::output);
    visit("v_scales", self.v_scales, Role::output);
  }
  static void scalars(auto&, auto&&) {}
};

// Two ops take a wide residual: in a 16-bit model, fp32 tensors for the residual stream, whose
// values can leave fp16's range. Any operand of `add` may be one, and RMSNorm's x, residual and
// sum.

// out = h / sqrt(mean(h^2) + eps) * (weight_offset + weight), where h = x + residual.
struct RmsNormParams {
  static constexpr std::string_view kName = "rmsnorm";

  TensorView x, out;         // [N, F], or [N, H, F] to normalise each head
  TensorView weight;         // [F]
  TensorView residual, sum;  // optional, together, shaped like x; `sum` receives h
  float eps = 1e-6F;
  float weight_offset = 0;

  static void tensors(auto& self, auto&& visit) {
    visit("x", self.x, Role::input);
    visit("weight", self.weight, Role::weight);
    visit("residual", self.residual, Role::input);
    visit("out", self.out, Role::output);
    visit("sum", self.sum, Role::output);
  }
  static void scalars(auto& self, auto&& visit) {
    visit("eps", self.eps);
    visit("weight_offset", self.weight_offset);
  }
};

// out = x weight^T + bias
struct LinearParams {
  static constexpr std::string_view kName = "linear";

  TensorView x;       // [N, K]
  TensorView weight;  // [M, K]
  TensorView bias;    // optional [M]
  TensorView out;     // [N, M]

  static void tensors(auto& self, auto&& visit) {
    visit("x", self.x, Role::input);
    visit("weight", self.weight, Role::weight);
    visit("bias", self.bias, Role::weight);
    visit("out", self.out, Role::output);
  }
  static void scalars(auto&, auto&&) {}
};

// out[n] = table[ids[n]]. The caller keeps the ids inside the table.
struct EmbeddingParams {
  static constexpr std::string_view kName = "embedding";

  TensorView ids;    // int32 [N]
  TensorView table;  // [V, F]
  TensorView out;    // [N, F]

  static void tensors(auto& self, auto&& visit) {
    visit("ids", self.ids, Role::input);
    visit("table", self.table, Role::weight);
    visit("out", self.out, Role::output);
  }
  static void scalars(auto&, auto&&) {}
};

enum class Activation : uint8_t { silu, gelu_tanh, gelu_erf, relu };

// out = activation(gate) * up
struct GatedActivationParams {
  static constexpr std::string_view kName = "gated_activation";

  TensorView gate, up, out;  // [N, F]
  Activation activation = Activation::silu;

  static void tensors(auto& self, auto&& visit) {
    visit("gate", self.gate, Role::input);
    visit("up", self.up, Role::input);
    visit("out", self.out, Role::output);
  }
  static void scalars(auto& self, auto&& visit) { visit("activation", self.activation); }
};

// out = a + b
struct AddParams {
  static constexpr std::string_view kName = "add";

  TensorView a, b, out;  // [N, F]

  static void tensors(auto& self, auto&& visit) {
    visit("a", self.a, Role::input);
    visit("b", self.b, Role::input);
    visit("out", self.out, Role::output);
  }
  static void scalars(auto&, auto&&) {}
};

// out = softcap(x * weight * factor)
struct ScaleParams {
  static constexpr std::string_view kName = "scale";

  TensorView x, out;  // [N, F]
  TensorView weight;  // optional [F], or [1] for every channel
  float factor = 1;
  float softcap = 0;  // y becomes softcap * tanh(y / softcap); 0 for none

  static void tensors(auto& self, auto&& visit) {
    visit("x", self.x, Role::input);
    visit("weight", self.weight, Role::weight);
    visit("out", self.out, Role::output);
  }
  static void scalars(auto& self, auto&& visit) {
    visit("factor", self.factor);
    visit("softcap", self.softcap);
  }
};

bool has_wide_residual(const RmsNormParams& params);
bool has_wide_residual(const AddParams& params);

// Each throws std::invalid_argument, naming the op and the operand, and reads no tensor's data.
void validate(const AttentionParams& params);
void validate(const RopeParams& params);
void validate(const CacheAppendParams& params);
void validate(const RmsNormParams& params);
void validate(const LinearParams& params);
void validate(const EmbeddingParams& params);
void validate(const GatedActivationParams& params);
void validate(const AddParams& params);
void validate(const ScaleParams& params);

}  // namespace plumbline
