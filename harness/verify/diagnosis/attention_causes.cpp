#include <fmt/format.h>

#include "harness/ops/cache_cases.h"
#include "harness/verify/diagnosis/suspect.h"
#include "reference/attention_mask.h"

namespace plumbline {
namespace {

AttentionParams& attention_of(Edit& edit) { return std::get<AttentionParams>(edit.op); }

// Replaces the causal rule: query t, whose own slot is `own`, sees the slots that `sees` allows.
Mutation with_visibility(const std::function<bool(int64_t t, int64_t own, int64_t slot)>& sees) {
  return [sees](Edit& edit) {
    AttentionParams& op = attention_of(edit);
    const auto [batch, tokens, heads, dim] = op.q.shape;
    const int64_t slots = op.slots();
    const bool additive = op.mask && is_float(op.mask.dtype);
    const int64_t mask_heads = op.mask && op.mask.strides[1] != 0 ? heads : 1;
    TensorView mask = edit.storage.allocate(additive ? DType::f32 : DType::boolean,
                                            {batch, mask_heads, tokens, slots});
    std::vector<double> row(slots);
    for (const int64_t token : edit.tokens) {
      const int64_t b = token / tokens;
      const int64_t t = token % tokens;
      const int64_t own = reference::owned_keys(op, b).end - tokens + t;
      for (int64_t head = 0; head < mask_heads; ++head) {
        for (int64_t slot = 0; slot < slots; ++slot) {
          const double term = sees(t, own, slot) ? reference::mask_term(op, b, head, t, slot)
                                                 : -reference::kInfinity;
          row[slot] = additive ? term : static_cast<double>(term == 0);
        }
        reference::store_row(mask, (b * mask_heads + head) * tokens + t, row.data());
      }
    }
    if (mask_heads == 1) mask.strides[1] = 0;
    mask.shape[1] = heads;
    op.mask = mask;
    op.causal = false;
  };
}

// Query head h reads KV head `kv_head_of(h)`.
Mutation with_head_map(const std::function<int64_t(int64_t)>& kv_head_of) {
  return [kv_head_of](Edit& edit) {
    AttentionParams& op = attention_of(edit);
    op = with_plain_cache(op, edit.storage);
    for (TensorView* tensor : {&op.k, &op.v}) {
      const auto [batch, slots, kv_heads, dim] = tensor->shape;
      const TensorView expanded =
          edit.storage.allocate(tensor->dtype, {batch, slots, op.q.shape[2], dim});
      for (int64_t head = 0; head < op.q.shape[2]; ++head) {
        reference::convert(tensor->slice(2, kv_head_of(head) % kv_heads, 1),
                           expanded.slice(2, head, 1));
      }
      *tensor = expanded;
    }
  };
}

// The newest `count` slots hold zeros, or copies of the slot before them.
void make_stale(Edit& edit, TensorView& tensor, int64_t count, bool zeros) {
  const TensorView copy =
      edit.storage.allocate(tensor.dtype, {tensor.dims().begin(), tensor.dims().end()});
  for (int64_t b = 0; b < tensor.shape[0]; ++b) {
    const int64_t fresh =
        std::max<int64_t>(reference::owned_keys(attention_of(edit), b).end - count, 1);
    const TensorView from = tensor.slice(0, b, 1);
    const TensorView to = copy.slice(0, b, 1);
    reference::convert(from.slice(1, 0, fresh), to.slice(1, 0, fresh));
    for (int64_t slot = fresh; !zeros && slot < std::min(fresh + count, tensor.shape[1]); ++slot) {
      reference::convert(from.slice(1, fresh - 1, 1), to.slice(1, slot, 1));
    }
  }
  tensor = copy;
}

void gqa_head_map(Suspect& suspect, const AttentionParams& op) {
  const int64_t kv_heads = op.k.shape[2];
  const int64_t group = op.q.shape[2] / kv_heads;
  if (kv_heads == 1) return;
  const auto consider = [&](const char* rule, const std::function<int64_t(int64_t)>& kv_head_of) {
    suspect.consider("gqa_head_map",
                     fmt::format("query head h reading KV head {}, not h / {}",
                                 fmt::format(fmt::runtime(rule), kv_heads, group), group),
                     with_head_map(kv_head_of));
  };
  consider("h % {0}", [](int64_t h) { return h; });
  consider("h / {0} % {0}", [=](int64_t h) { return h / kv_heads; });
  consider("min(h / {0}, last)", [=](int64_t h) { return std::min(h / kv_heads, kv_heads - 1); });
  consider("h / {1} + 1", [=](int64_t h) { return h / group + 1; });
  consider("h / {1} - 1", [=](int64_t h) { return h / group + kv_heads - 1; });
  consider("last - h / {1}", [=](int64_t h) { return kv_heads - 1 - h / group; });
  consider("0", [](int64_t) { return 0; });
}

void attention_scale(Suspect& suspect, const AttentionParams& op) {
  suspect.fit(
      "attention_scale", fmt::format("attention with {{}} times the scale of {:.6g}", op.scale),
      {.low = 1.0 / 64, .high = 64},
      [](Edit& edit, double factor) { attention_of(edit).scale *= static_cast<float>(factor); });
}

void causal_mask(Suspect& suspect, const AttentionParams& op) {
  if (!op.causal) {
    return suspect.consider("causal_mask", "a causal mask where none belongs",
                            [](Edit& edit) { attention_of(edit).causal = true; });
  }
  suspect.consider("causal_mask", "a causal mask aligned top-left, not bottom-right",
                   with_visibility([](int64_t t, int64_t, int64_t slot) { return slot <= t; }));
  if (op.q.shape[1] == 1) return;
  suspect.consider("causal_mask", "attention with no causal mask",
                   [](Edit& edit) { attention_of(edit).causal = false; });
  suspect.consider(
      "causal_mask", "a causal mask that shows one future key",
      with_visibility([](int64_t, int64_t own, int64_t slot) { return slot <= own + 1; }));
  suspect.consider("causal_mask", "a causal mask that hides each token's own key",
                   with_visibility([](int64_t, int64_t own, int64_t slot) { return slot < own; }));
  suspect.consider("causal_mask",
                   "a causal mask that hides each token's own key, but for the first",
                   with_visibility([](int64_t, int64_t own, int64_t slot) {
                     return slot < std::max<int64_t>(own, 1);
                   }));
}

void sliding_window(Suspect& suspect, const AttentionParams& op) {
  const std::string expected =
      op.window > 0 ? fmt::format(", not {}", op.window) : ", where none belongs";
  const auto set_window = [](Edit& edit, double keys) {
    attention_of(edit).window = static_cast<int64_t>(keys);
  };
  if (op.window > 0) {
    suspect.consider("sliding_window", "attention without its window",
                     [&](Edit& edit) { set_window(edit, 0); });
    // The commonest slip, and a minimum too narrow for the search.
    for (const int64_t keys : {op.window - 1, op.window + 1}) {
      if (keys == 0) continue;
      suspect.consider("sliding_window", fmt::format("a window of {} keys{}", keys, expected),
                       [&](Edit& edit) { attention_of(edit).window = keys; });
    }
  }
  suspect.fit("sliding_window", "a window of {} keys" + expected,
              {.low = 1, .high = static_cast<double>(op.slots() - 1), .integer = true}, set_window);
}

void kv_cache_stale(Suspect& suspect, const AttentionParams& op) {
  const int64_t tokens = op.q.shape[1];
  const int64_t past = op.slots() - tokens;
  if (past <= 0) return;
  const auto hide = [=](Edit& edit, double count) {
    with_visibility([=](int64_t t, int64_t own, int64_t slot) {
      return slot <= own && slot < own - t + tokens - static_cast<int64_t>(count);
    })(edit);
  };
  suspect.consider("kv_cache_stale", "attention that misses this step's keys",
                   [&](Edit& edit) { hide(edit, static_cast<double>(tokens)); });
  suspect.fit("kv_cache_stale", "attention that misses the newest {} keys",
              {.low = 1, .high = static_cast<double>(past), .integer = true}, hide);
  for (const bool zeros : {true, false}) {
    for (const std::string_view which : {"K and V", "K", "V"}) {
      suspect.consider("kv_cache_stale",
                       fmt::format("a cache whose newest {} {}", which,
                                   zeros ? "still read as zeros" : "repeat the slot before"),
                       [=](Edit& edit) {
                         attention_of(edit) = with_plain_cache(attention_of(edit), edit.storage);
                         if (which != "V") make_stale(edit, attention_of(edit).k, tokens, zeros);
                         if (which != "K") make_stale(edit, attention_of(edit).v, tokens, zeros);
                       });
    }
  }
  suspect.consider("kv_cache_ignored", "attention over this step's keys alone",
                   with_visibility([](int64_t t, int64_t own, int64_t slot) {
                     return slot >= own - t && slot <= own;
                   }));
}

void ignored_operands(Suspect& suspect, const AttentionParams& op) {
  const auto without = [&](const char* cause, const char* detail,
                           TensorView AttentionParams::*field) {
    if (op.*field) {
      suspect.consider(cause, detail, [=](Edit& edit) { attention_of(edit).*field = {}; });
    }
  };
  without("padding_ignored", "attention that sees the left padding", &AttentionParams::kv_starts);
  without("padding_ignored", "attention that sees slots past each length",
          &AttentionParams::kv_lens);
  without(op.mask.strides[2] == 0 ? "padding_ignored" : "mask_ignored",
          "attention without its mask", &AttentionParams::mask);
  without("padding_ignored", "attention for the queries that q_lens leaves out",
          &AttentionParams::q_lens);
  without("sinks_ignored", "attention without its sinks", &AttentionParams::sinks);
  if (op.softcap > 0) {
    suspect.consider("softcap_ignored", "attention without its soft-cap",
                     [](Edit& edit) { attention_of(edit).softcap = 0; });
  }
}

void page_table(Suspect& suspect, const AttentionParams& op) {
  if (!op.page_table) return;
  suspect.consider("page_table", "a cache whose pages are taken to lie in order", [](Edit& edit) {
    AttentionParams& wrong = attention_of(edit);
    wrong.page_table =
        edit.storage.allocate(DType::i32, {wrong.q.shape[0], wrong.page_table.width()});
    for (int64_t i = 0; i < wrong.page_table.elements(); ++i)
      wrong.page_table.as<int32_t>()[i] = static_cast<int32_t>(i % wrong.k.shape[0]);
  });
  suspect.consider("page_table", "every sequence reading the first one's pages",
                   [](Edit& edit) { attention_of(edit).page_table.strides[0] = 0; });
}

void cache_scales(Suspect& suspect, const AttentionParams& op) {
  if (!op.k_scales) return;
  const auto consider = [&](const char* detail, void (*mutate)(AttentionParams&)) {
    suspect.consider("cache_scales", detail, [=](Edit& edit) { mutate(attention_of(edit)); });
  };
  consider("V read with K's scales",
           [](AttentionParams& wrong) { wrong.v_scales = wrong.k_scales; });
  consider("K's and V's scales swapped",
           [](AttentionParams& wrong) { std::swap(wrong.v_scales, wrong.k_scales); });
  consider("codes read without their scales",
           [](AttentionParams& wrong) { wrong.v_scales = wrong.k_scales = {}; });
  consider("each row read with its first block's scale",
           [](AttentionParams& wrong) { wrong.v_scales.shape[3] = wrong.k_scales.shape[3] = 1; });
}

}  // namespace

void try_causes(Suspect& suspect, const AttentionParams& op) {
  for (const auto cause : {gqa_head_map, causal_mask, kv_cache_stale, ignored_operands,
                           sliding_window, attention_scale, page_table, cache_scales}) {
    cause(suspect, op);
  }
}

}  // namespace plumbline
