// The known ways for attention's queries to see the wrong keys.

#include "harness/ops/attention/parts.h"

namespace plumbline {
namespace {

// Query t, whose own slot is `own`, sees the slots that `sees` allows, in place of the causal rule.
Mutation with_visibility(const std::function<bool(int64_t t, int64_t own, int64_t slot)>& sees) {
  return [sees](Edit& edit) {
    weigh_keys(edit, [&](int64_t, int64_t t, int64_t own, int64_t slot) {
      return sees(t, own, slot) ? 1 : 0;
    });
  };
}

// Hides all but the slots that `kept` gives for each sequence's own.
void keep_keys(Edit& edit, const std::function<reference::KeyRange(reference::KeyRange)>& kept) {
  const AttentionParams op = attention_of(edit);
  std::vector<reference::KeyRange> ranges;
  for (int64_t b = 0; b < op.q.shape[0]; ++b) ranges.push_back(kept(reference::owned_keys(op, b)));
  weigh_keys(edit, [&](int64_t b, int64_t, int64_t own, int64_t slot) {
    return ranges[b].contains(slot) && (!op.causal || slot <= own) ? 1 : 0;
  });
}

void causal_mask(Suspect& suspect, const AttentionParams& op) {
  if (!op.causal) {
    return suspect.consider("causal_mask", "a causal mask where none belongs",
                            with_scalar("causal", true));
  }
  suspect.consider("causal_mask", "a causal mask aligned top-left, not bottom-right",
                   with_visibility([](int64_t t, int64_t, int64_t slot) { return slot <= t; }));
  // For a lone query, a hidden own key is a stale cache.
  if (op.q.shape[1] == 1 && !suspect.confirming()) return;
  suspect.consider("causal_mask", "attention with no causal mask", with_scalar("causal", false));
  suspect.consider(
      "causal_mask", "a causal mask that shows one future key",
      with_visibility([](int64_t, int64_t own, int64_t slot) { return slot <= own + 1; }));
  suspect.consider("causal_mask",
                   "a causal mask that hides each token's own key, but for the first",
                   with_visibility([](int64_t, int64_t own, int64_t slot) {
                     return slot < std::max<int64_t>(own, 1);
                   }));
  suspect.consider("causal_mask", "a causal mask that hides each token's own key",
                   with_visibility([](int64_t, int64_t own, int64_t slot) { return slot < own; }));
  suspect.consider(
      "causal_mask", "a causal mask that hides each token's own key, unless it is alone",
      [](Edit& edit) {
        const AttentionParams plain = attention_of(edit);
        weigh_keys(edit, [&](int64_t b, int64_t t, int64_t own, int64_t slot) {
          const bool alone = slot == own && reference::visible_keys(plain, b, t).size() == 1;
          return slot < own || alone ? 1 : 0;
        });
      });
}

void sliding_window(Suspect& suspect, const AttentionParams& op) {
  const std::string expected =
      op.window > 0 ? fmt::format(", not {}", op.window) : ", where none belongs";
  Parameter keys{.low = 1, .high = static_cast<double>(op.slots() - 1), .integer = true};
  if (op.window > 0) {
    suspect.consider("sliding_window", "attention without its window", with_scalar("window", 0));
    // The commonest slip, and a minimum too narrow for the search.
    for (const int64_t near : {op.window - 1, op.window + 1}) {
      if (near == 0) continue;
      suspect.consider("sliding_window", fmt::format("a window of {} keys{}", near, expected),
                       with_scalar("window", static_cast<double>(near)));
    }
  } else {
    // For one query, any first keys that are missed look like a window.
    keys.claim = Claim::doubtful;
    keys.constant = "window";
  }
  suspect.fit("sliding_window", "a window of {} keys" + expected, keys, setting("window"));
}

void newest_keys(Suspect& suspect, const AttentionParams& op) {
  const int64_t tokens = op.q.shape[1];
  const int64_t past = op.slots() - tokens;
  const auto hide = [](Edit& edit, double count) {
    keep_keys(edit, [=](reference::KeyRange own) {
      return reference::KeyRange{own.begin, own.end - static_cast<int64_t>(count)};
    });
  };
  if (past <= 0) return;
  suspect.consider("kv_cache_stale", "attention that misses this step's keys", [&](Edit& edit) {
    hide(edit, static_cast<double>(attention_of(edit).q.shape[1]));
  });
  suspect.fit("kv_cache_stale", "attention that misses the newest {} keys",
              {.low = 1,
               .high = static_cast<double>(past),
               .integer = true,
               .claim = Claim::doubtful,
               .constant = "newest"},
              hide);
  // Before its first step, a decoder's cache holds just an encoder's keys, whose cause says more.
  const auto of_encoder = [](const Rewiring& other) { return other.cause.name == "encoder_keys"; };
  if (suspect.step == 0 && std::ranges::any_of(suspect.rewirings, of_encoder)) return;
  suspect.consider("kv_cache_ignored", "attention over this step's keys alone",
                   with_visibility([](int64_t t, int64_t own, int64_t slot) {
                     return slot >= own - t && slot <= own;
                   }));
}

void ends_of_sequences(Suspect& suspect, const AttentionParams& op) {
  Parameter count{.low = 1,
                  .high = static_cast<double>(op.slots() - 1),
                  .integer = true,
                  .claim = Claim::general,
                  .constant = "first missed"};
  suspect.fit("key_range", "attention that misses the first {} keys of each sequence", count,
              [](Edit& edit, double keys) {
                keep_keys(edit, [=](reference::KeyRange own) {
                  return reference::KeyRange{own.begin + static_cast<int64_t>(keys), own.end};
                });
              });
  count.constant = "most read";
  suspect.fit("key_range", "attention that reads only the first {} slots", count,
              [](Edit& edit, double slots) {
                keep_keys(edit, [=](reference::KeyRange own) {
                  return reference::KeyRange{own.begin, static_cast<int64_t>(slots)};
                });
              });
}

// One sequence's length or padding taken for that of all.
void ends_of_another_sequence(Suspect& suspect, const AttentionParams& op) {
  constexpr int64_t kMostTried = 4;
  for (const auto& [field, noun] : {std::pair{&AttentionParams::kv_lens, "length"},
                                    {&AttentionParams::kv_starts, "left padding"}}) {
    for (int64_t b = 0; op.*field && b < std::min(op.q.shape[0], kMostTried); ++b) {
      suspect.consider(
          "key_range", fmt::format("every sequence read with the {} of sequence {}", noun, b),
          [b, field = field](Edit& edit) {
            TensorView& ends = attention_of(edit).*field;
            const double chosen = reference::load(ends, b);
            ends = edit.storage.allocate(ends);
            for (int64_t i = 0; i < ends.elements(); ++i) reference::store(ends, i, chosen);
          },
          Claim::general);
    }
  }
}

void ignored_masks(Suspect& suspect, const AttentionParams& op) {
  const auto drop = [&](const char* cause, const char* detail, std::string_view input) {
    if (operand(suspect.op, input)) suspect.consider(cause, detail, without({input}));
  };
  drop("padding_ignored", "attention that sees the left padding", "kv_starts");
  drop("padding_ignored", "attention that sees slots past each length", "kv_lens");
  drop(op.mask.strides[2] == 0 ? "padding_ignored" : "mask_ignored", "attention without its mask",
       "mask");
  drop("padding_ignored", "attention for the queries that q_lens leaves out", "q_lens");
}

}  // namespace

void weigh_keys(Edit& edit, const KeyWeight& weight) {
  AttentionParams& op = attention_of(edit);
  const auto [batch, tokens, heads, dim] = op.q.shape;
  const int64_t slots = op.slots();
  reference::Matrix weights(edit.tokens.size(), slots);
  for (int64_t i = 0; i < weights.rows(); ++i) {
    const int64_t b = edit.tokens[i] / tokens;
    const int64_t t = edit.tokens[i] % tokens;
    const int64_t own = reference::owned_keys(op, b).end - tokens + t;
    for (int64_t slot = 0; slot < slots; ++slot) weights(i, slot) = weight(b, t, own, slot);
  }
  const bool additive = (op.mask && is_float(op.mask.dtype)) || (weights > 1).any();
  const int64_t mask_heads = op.mask && op.mask.strides[1] != 0 ? heads : 1;
  TensorView mask = edit.storage.allocate(additive ? DType::f32 : DType::boolean,
                                          {batch, mask_heads, tokens, slots});
  std::vector<double> row(slots);
  for (int64_t i = 0; i < weights.rows(); ++i) {
    const int64_t b = edit.tokens[i] / tokens;
    const int64_t t = edit.tokens[i] % tokens;
    for (int64_t head = 0; head < mask_heads; ++head) {
      for (int64_t slot = 0; slot < slots; ++slot) {
        const double term = reference::mask_term(op, b, head, t, slot);
        row[slot] = additive ? term + std::log(weights(i, slot))
                             : static_cast<double>(term == 0) * weights(i, slot);
      }
      reference::store_row(mask, (b * mask_heads + head) * tokens + t, row.data());
    }
  }
  if (mask_heads == 1) mask.strides[1] = 0;
  mask.shape[1] = heads;
  op.mask = mask;
  op.causal = false;
}

void try_key_causes(Suspect& suspect, const AttentionParams& op) {
  for (const auto cause : {causal_mask, newest_keys, ignored_masks, sliding_window,
                           ends_of_another_sequence, ends_of_sequences, try_key_range}) {
    cause(suspect, op);
  }
}

}  // namespace plumbline
