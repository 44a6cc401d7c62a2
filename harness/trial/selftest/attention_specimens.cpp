#include "harness/trial/selftest/toy_attention.h"

namespace plumbline {

SpecimenSet attention_specimens() {
  using Bug = AttentionBug;
  using Params = AttentionParams;
  const auto honest = [](const char* name, const AttentionStyle& style) {
    return Specimen{name, toy_attention(style), style.rounding};
  };
  const auto planted = [](const char* name, Bug bug) {
    return Specimen{name, toy_attention({.bug = bug})};
  };
  const auto misread = [](const char* name, void (*edit)(Params&, HostTensors&)) {
    return Specimen{name, misreading(toy_attention({}), edit)};
  };
  constexpr Rounding kFlash = Rounding::probabilities;

  SpecimenSet set{{"decode", "prefill", "sdpa"}};
  set.honest = {
      honest("flash, split over keys", {}),
      honest("eager", {.rounding = kEagerRounding, .normalises_first = true}),
      honest("fp32 inside, exp2, one split",
             {.rounding = Rounding::none, .block = 128, .splits = 1, .base_2 = true}),
      honest("denominator of rounded probabilities",
             {.block = 16, .splits = 8, .sums_rounded = true}),
      honest("pre-scaled Q, declared", {.rounding = kFlash | Rounding::scaled_query}),
      honest("16-bit partial sums, declared",
             {.rounding = kFlash | Rounding::partial_sums, .splits = 8}),
      honest("TF32 with truncating sums, declared",
             {.rounding = kFlash | Rounding::tf32 | Rounding::truncating_accumulator}),
  };
  set.bugs = {
      planted("last key dropped", Bug::drops_last_key),
      planted("one future key visible", Bug::sees_next_key),
      planted("causal mask aligned top-left", Bug::top_left_mask),
      misread("window of W + 1 keys",
              [](Params& op, HostTensors&) { op.window += op.window > 0 ? 1 : 0; }),
      misread("window of W - 1 keys",
              [](Params& op, HostTensors&) { op.window -= op.window > 0 ? 1 : 0; }),
      planted("a chunk evicts ring keys that it needs", Bug::ring_evicts_keys),
      planted("ring cache rolls one slot late", Bug::ring_overwrites_wrong_slot),
      planted("fully masked row gives NaN", Bug::masked_row_nan),
      misread("left padding ignored", [](Params& op, HostTensors&) { op.kv_starts = {}; }),
      misread("mask ignored", [](Params& op, HostTensors&) { op.mask = {}; }),
      misread("sinks ignored", [](Params& op, HostTensors&) { op.sinks = {}; }),
      planted("KV heads tiled, not repeated", Bug::heads_tiled),
      planted("KV head count taken for the group size", Bug::kv_heads_as_group),
      planted("q.k overflows fp16 before scaling", Bug::dot_in_fp16),
      {"P.V accumulated in 16 bits", toy_attention({.splits = 1, .bug = Bug::sum_in_16_bits})},
      misread("soft-cap dropped", [](Params& op, HostTensors&) { op.softcap = 0; }),
      misread("scale 1% off", [](Params& op, HostTensors&) { op.scale *= 1.01F; }),
      misread("scale from the wrong key (168 for 128)",
              [](Params& op, HostTensors&) { op.scale *= 0.8729F; }),
      planted("an empty split gives NaN", Bug::empty_split_nan),
      planted("0 times an unused slot", Bug::zero_times_unused),
      planted("no rescale when the maximum moves", Bug::no_rescale),
      planted("running maximum starts at 0", Bug::maximum_starts_at_zero),
      planted("missing barrier: a stale row in a tile", Bug::stale_tile),
      planted("log-sum-exp in base 2", Bug::lse_in_base_2),
      misread("32-bit offset wraps",
              [](Params& op, HostTensors&) { op.k.strides[0] &= (int64_t{1} << 31) - 1; }),
      misread("V read with K's strides",
              [](Params& op, HostTensors&) {
                if (op.k.span_bytes() <= op.v.span_bytes()) op.v.strides = op.k.strides;
              }),
      {"claims batch invariance, but splits by batch size",
       [](const Op& op, int call) {
         toy_attention({.block = 8, .splits = 6 / operand(op, "q").shape[0]})(op, call);
       },
       kFlash, true},
      {"order of the sum depends on the run",
       [](const Op& op, int call) { toy_attention({.splits = 1 + call % 3})(op, call); }},
  };
  add_output_bugs(set);
  return set;
}

}  // namespace plumbline
