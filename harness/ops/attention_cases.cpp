#include <fmt/format.h>

#include <algorithm>
#include <cmath>

#include "harness/base/input_error.h"
#include "harness/cases/op_cases.h"
#include "harness/ops/attention_probes.h"
#include "reference/number.h"
#include "reference/storage.h"

namespace plumbline {
namespace {

TensorView broadcast(TensorView view, int axis, int64_t size) {
  view.shape[axis] = size;
  view.strides[axis] = 0;
  return view;
}

Op attention_layout(const Case& c) {
  constexpr int64_t kSpareSlots = 37;
  const int64_t batch = c.number("batch");
  const int64_t heads = c.number("heads");
  const int64_t dim = c.number("head_dim");
  const int64_t tokens = c.number("q_len");
  const int64_t keys = c.number("kv_len");
  const int64_t slots = keys + (c.has_variant("in_cache") ? kSpareSlots : 0);
  if (tokens > keys && !c.has_variant("noncausal")) {
    throw InputError(fmt::format("q_len ({}) exceeds kv_len ({}), which counts the new tokens too",
                                 tokens, keys));
  }

  AttentionParams op{.q = case_tensor(c, {batch, tokens, heads, dim}, 16),
                     .out = case_tensor(c, {batch, tokens, heads, dim}),
                     .scale = 1 / std::sqrt(static_cast<float>(dim)),
                     .softcap = c.has_variant("softcap") ? 30.0F : 0.0F,
                     .window = c.has_variant("window") ? std::max<int64_t>(4, keys / 4) : 0,
                     .causal = !c.has_variant("noncausal"),
                     .vanilla = c.has_variant("vanilla")};
  if (c.has_variant("strided")) {
    op.k = case_tensor(c, {batch, slots, c.number("kv_heads"), dim}, 8);
    op.v = case_tensor(c, {batch, slots, c.number("kv_heads"), dim}, 24);
  } else {
    op.k = op.v = case_tensor(c, {batch, c.number("kv_heads"), slots, dim}).transposed(1, 2);
  }
  if (c.has_variant("far_apart")) op.k.strides[0] += int64_t{1} << 31;

  const TensorView per_sequence = TensorView::dense(nullptr, DType::i32, {batch});
  if (c.has_variant("ragged") || c.has_variant("in_cache")) op.kv_lens = per_sequence;
  if (c.has_variant("left_padded")) op.kv_starts = per_sequence;
  if (c.has_variant("lse")) op.lse = TensorView::dense(nullptr, DType::f32, {batch, tokens, heads});
  if (c.has_variant("sinks")) op.sinks = TensorView::dense(nullptr, DType::f32, {heads});
  if (c.has_variant("bool_mask") && c.has_variant("additive_mask")) {
    throw InputError("variant has both bool_mask and additive_mask, but attention takes one mask");
  }
  if (c.has_variant("bool_mask") || c.has_variant("additive_mask")) {
    const DType dtype = c.has_variant("bool_mask") ? DType::boolean : c.dtype();
    op.mask =
        c.has_variant("strided")
            ? broadcast(TensorView::dense(nullptr, dtype, {1, heads, tokens, slots}), 0, batch)
            : broadcast(TensorView::dense(nullptr, dtype, {batch, 1, tokens, slots}), 1, heads);
  }
  return op;
}

// Lengths depend on the shape alone, so that a case does the same work with every seed.
void fill_lengths(const Case& c, const AttentionParams& op) {
  const int64_t batch = op.q.shape[0];
  const int64_t keys = c.number("kv_len");
  const int64_t spare = std::max<int64_t>(keys - op.q.shape[1], 0);
  for (int64_t b = 0; b < batch; ++b) {
    const int64_t length =
        keys - (c.has_variant("ragged") && b > 0 ? spare * b / (batch - 1) * 7 / 8 : 0);
    const int64_t padding = std::min(length - 1, 1 + length * (batch - 1 - b) / (batch + 1));
    if (op.kv_lens) reference::store(op.kv_lens, b, static_cast<double>(length));
    if (op.kv_starts) reference::store(op.kv_starts, b, static_cast<double>(padding));
  }
}

// Hides about a quarter of the keys, and all of them from the second query.
void fill_mask(TensorView mask, Random& random) {
  for (const int axis : {0, 1}) {
    if (mask.strides[axis] == 0) mask.shape[axis] = 1;
  }
  fill_random(mask, random, 1, [&](int64_t row, std::span<float> values) {
    for (float& value : values) {
      const bool visible = value < 0.7F && row % mask.shape[2] != 1;
      if (mask.dtype == DType::boolean) {
        value = visible ? 1 : 0;
      } else if (!visible) {
        value = static_cast<float>(-reference::kInfinity);
      }
    }
  });
}

void fill_attention(const Case& c, const Op& any, Random& random) {
  const auto& op = std::get<AttentionParams>(any);
  fill_lengths(c, op);
  if (op.mask) fill_mask(op.mask, random);
  // As heavy as all the visible keys together, give or take, or a fault in them would not show.
  const auto keys = static_cast<float>(op.window > 0 ? op.window : c.number("kv_len"));
  const std::string& probe = c.text("input");
  const float logit = probe == "sharp" ? 22.0F : std::log(keys) + (probe == "needle" ? 2.0F : 0.0F);
  fill_random(op.sinks, random, 2, [&](int64_t, std::span<float> sinks) {
    for (float& sink : sinks) sink += logit;
  });
  fill_attention_input(c.text("input"), op, random);
}

}  // namespace

OpCases attention_cases() {
  return {{"attention", axes_of({"batch", "heads", "kv_heads", "head_dim", "q_len", "kv_len"},
                                {"noncausal", "vanilla", "ragged", "left_padded", "in_cache",
                                 "window", "softcap", "bool_mask", "additive_mask", "lse", "sinks",
                                 "strided", "far_apart"},
                                attention_probe_names())},
          attention_layout,
          fill_attention,
          {"q"}};
}

}  // namespace plumbline
