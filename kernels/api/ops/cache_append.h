#pragma once

#include "kernels/api/operand_checks.h"

namespace plumbline {

// Two ops work on a KV cache, which may be paged, quantised, or both.
// - Paged: with a `page_table` [B, P], each of the cache's tensors is [pages, page size, Hkv, ...]
//   and S is P * page size. Slot s of sequence b is row s % size of page page_table[b, s / size].
//   Pages may lie in any order, and be named by several sequences or, as a ring, several times by
//   one. An entry may hold anything if no slot of its page is visible, or being written.
// - Quantised: K and V are int8 or fp8 codes. Their fp32 scales have the same first three axes and
//   a last one that divides D; a value is its code times the scale of its block of channels.
//   Attention takes a fixed scale per head or per tensor as one with strides of 0.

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
  DType dtype() const { return k.dtype; }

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

// `fresh` is the op's [B, T, heads, D] tensor; `suffix` completes the names of k and v.
void check_cache(const OperandChecks& check, const auto& params, const TensorView& fresh,
                 const TensorView& k, const TensorView& v, int64_t kv_heads, int64_t value_dim,
                 const std::string& suffix) {
  const bool quantised = is_quantised(k.dtype);
  const int64_t pages = params.page_table ? k.shape[0] : fresh.shape[0];
  const int64_t rows = k.shape[1];
  check.that(k.rank == 4 && k.elements() > 0,
             "k" + suffix + " is " + describe(k) + ", not a non-empty tensor of 4 axes");
  check.shaped("k" + suffix, k, quantised ? k.dtype : fresh.dtype,
               {pages, rows, kv_heads, fresh.width()});
  check.shaped("v" + suffix, v, k.dtype, {pages, rows, kv_heads, value_dim});
  if (params.page_table) {
    const int64_t entries = std::max<int64_t>(params.page_table.width(), 1);
    check.shaped("page_table", params.page_table, DType::i32, {fresh.shape[0], entries});
    check.that(entries <= INT32_MAX / rows, "the page table covers 2^31 slots or more");
  }
  if (!quantised) {
    return check.that(!params.k_scales && !params.v_scales, "scales need a cache of int8 or fp8");
  }
  const int64_t blocks = params.k_scales ? std::max<int64_t>(params.k_scales.width(), 1) : 1;
  check.shaped("k_scales", params.k_scales, DType::f32, {pages, rows, kv_heads, blocks});
  check.like("v_scales", params.v_scales, params.k_scales);
  check.that(fresh.width() % blocks == 0, "head_dim (" + std::to_string(fresh.width()) +
                                              ") must be a multiple of the scales of a row (" +
                                              std::to_string(blocks) + ")");
}

inline void validate(const CacheAppendParams& params) {
  const OperandChecks check(CacheAppendParams::kName);
  check.leading("k", params.k, 4);
  const auto [batch, tokens, heads, dim] = params.k.shape;
  check.like("v", params.v, params.k);
  check_cache(check, params, params.k, params.k_out, params.v_out, heads, dim, "_out");
  check.shaped("cache_offsets", params.cache_offsets, DType::i32, {batch});
  check.that(tokens <= params.slots(), std::to_string(tokens) + " tokens overflow a cache of " +
                                           std::to_string(params.slots()) + " slots");
}

}  // namespace plumbline
