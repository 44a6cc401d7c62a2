#include "harness/ops/attention/toy_attention.h"

namespace plumbline {
namespace {

std::vector<float> read_cached_row(const reference::CachedTensor& cache, int64_t b, int64_t slot,
                                   int64_t head, CacheBug bug) {
  std::vector<float> values = float_row(cache.data, find_cached_row(cache, b, slot, head, bug));
  if (!cache.scales) return values;
  const std::vector<float> scales = float_row(
      cache.scales,
      find_cached_row(cache, b, bug == CacheBug::previous_token_scale && slot > 0 ? slot - 1 : slot,
                      head, bug == CacheBug::scales_in_order ? CacheBug::pages_in_order : bug));
  for (size_t i = 0; i < values.size(); ++i) {
    if (bug == CacheBug::unsigned_codes && cache.data.dtype == DType::i8 && values[i] < 0)
      values[i] += 256;
    if (bug == CacheBug::exponent_bias_of_8 && cache.data.dtype == DType::f8) values[i] /= 2;
    values[i] *= scales[bug == CacheBug::first_block_scale ? 0 : i * scales.size() / values.size()];
  }
  return values;
}

}  // namespace

Routine gathering_attention(const AttentionStyle& style, CacheBug bug) {
  return [=](const AttentionParams& op, int call) {
    const auto [batch, tokens, heads, dim] = op.q.shape;
    HostTensors storage;
    const auto gather = [&](const reference::CachedTensor& cache) {
      const int64_t kv_heads = op.k.shape[2];
      const TensorView copy =
          storage.allocate(has(style.rounding, Rounding::dequantised) ? op.q.dtype : DType::f32,
                           {op.q.shape[0], op.slots(), kv_heads, cache.data.width()});
      for (int64_t row = 0; row < copy.rows(); ++row) {
        const int64_t place = row / kv_heads;
        reference::store_row(
            copy, row,
            read_cached_row(cache, place / op.slots(), place % op.slots(), row % kv_heads, bug)
                .data());
      }
      return copy;
    };
    AttentionParams plain = op;
    plain.k = gather(reference::keys_of(op));
    plain.v = gather(reference::values_of(op));
    plain.page_table = plain.k_scales = plain.v_scales = plain.q_lens = {};
    toy_attention(style)(plain, call);

    const std::vector<float> zeros(op.out.width());
    for (int64_t row = 0; op.q_lens && row < op.out.rows(); ++row) {
      if (reference::visible_keys(op, row / heads / tokens, row / heads % tokens).size() > 0)
        continue;
      reference::store_row(op.out, row, zeros.data());
      if (op.lse)
        reference::store(op.lse, row,
                         op.sinks ? reference::load(op.sinks, row % heads) : -reference::kInfinity);
    }
  };
}

SpecimenSet attention_specimens() {
  using Bug = AttentionBug;
  using Params = AttentionParams;
  const auto honest = [](const Label& name, const AttentionStyle& style) {
    return Specimen{name, toy_attention(style), style.rounding};
  };
  const auto planted = [](const Label& name, Bug bug) {
    return Specimen{name, toy_attention({.bug = bug})};
  };
  const Misreading<Params> misread{toy_attention({})};
  constexpr Rounding kFlash = Rounding::probabilities;

  SpecimenSet set = kNoAttentionSpecimens;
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
      planted({"last key dropped", "causal_mask kv_cache_stale key_range"}, Bug::drops_last_key),
      planted({"one future key visible", "causal_mask key_range"}, Bug::sees_next_key),
      planted({"causal mask aligned top-left", "causal_mask key_range output_factor"},
              Bug::top_left_mask),
      misread({"window of W + 1 keys", "sliding_window key_range"},
              [](Params& op) { op.window += op.window > 0 ? 1 : 0; }),
      misread({"window of W - 1 keys", "sliding_window key_range"},
              [](Params& op) { op.window -= op.window > 0 ? 1 : 0; }),
      planted({"a chunk evicts ring keys that it needs", "key_range"}, Bug::ring_evicts_keys),
      planted("ring cache rolls one slot late", Bug::ring_overwrites_wrong_slot),
      planted("fully masked row gives NaN", Bug::masked_row_nan),
      misread({"left padding ignored", "padding_ignored key_range"},
              [](Params& op) { op.kv_starts = {}; }),
      misread({"mask ignored", "mask_ignored"}, [](Params& op) { op.mask = {}; }),
      misread({"sinks ignored", "sinks_ignored"}, [](Params& op) { op.sinks = {}; }),
      misread({"ALiBi ignored", "alibi"}, [](Params& op) { op.alibi_slopes = {}; }),
      misread({"ALiBi added before the scale", "alibi"},
              [](Params& op, HostTensors& storage) {
                replace_each(op.alibi_slopes, storage,
                             [&](float slope) { return slope * op.scale; });
              }),
      misread({"scale from V's head size", "attention_scale"},
              [](Params& op) { op.scale = 1 / std::sqrt(static_cast<float>(op.v.width())); }),
      planted({"KV heads tiled, not repeated", "gqa_head_map"}, Bug::heads_tiled),
      planted({"KV head count taken for the group size", "gqa_head_map"}, Bug::kv_heads_as_group),
      planted({"q.k overflows fp16 before scaling", "output_factor head_factor row_factor"},
              Bug::dot_in_fp16),
      {{"P.V accumulated in 16 bits", "rounding"},
       toy_attention({.splits = 1, .bug = Bug::sum_in_16_bits})},
      misread({"soft-cap dropped", "softcap_ignored"}, [](Params& op) { op.softcap = 0; }),
      misread({"scale 1% off", "attention_scale"}, [](Params& op) { op.scale *= 1.01F; }),
      misread({"scale from the wrong key (168 for 128)", "attention_scale"},
              [](Params& op) { op.scale *= 0.8729F; }),
      planted("an empty split gives NaN", Bug::empty_split_nan),
      planted("0 times an unused slot", Bug::zero_times_unused),
      planted("no rescale when the maximum moves", Bug::no_rescale),
      planted({"running maximum starts at 0", "output_factor head_factor"},
              Bug::maximum_starts_at_zero),
      planted("missing barrier: a stale row in a tile", Bug::stale_tile),
      planted({"log-sum-exp in base 2", "lse_base"}, Bug::lse_in_base_2),
      misread({"32-bit offset wraps", "wrong_input"},
              [](Params& op) { op.k.strides[0] &= (int64_t{1} << 31) - 1; }),
      misread("V read with K's strides",
              [](Params& op) {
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

SpecimenSet cached_attention_specimens() {
  using Params = AttentionParams;
  const auto planted = [](const Label& name, CacheBug bug) {
    return Specimen{name, gathering_attention({}, bug)};
  };
  const Misreading<Params> misread{gathering_attention({})};
  SpecimenSet set = kNoAttentionSpecimens;
  set.honest = {{"flash, dequantised in fp32", gathering_attention({}), Rounding::probabilities},
                {"eager, dequantised to the dtype",
                 gathering_attention({.rounding = kEagerRounding, .normalises_first = true}),
                 kEagerRounding}};
  set.bugs = {
      planted({"pages taken to lie in order", "page_table"}, CacheBug::pages_in_order),
      planted({"the first sequence's pages for all", "page_table"}, CacheBug::first_table_for_all),
      planted("a tile runs past its page", CacheBug::tile_runs_past_page),
      planted("page size of 16 hard-coded", CacheBug::page_size_is_16),
      planted("scales read without the page table", CacheBug::scales_in_order),
      planted({"the first block's scale for the row", "cache_scales"}, CacheBug::first_block_scale),
      planted("the previous token's scales", CacheBug::previous_token_scale),
      planted({"int8 read as unsigned", "decoding_table"}, CacheBug::unsigned_codes),
      planted({"fp8 read as e4m3fnuz", "decoding_table"}, CacheBug::exponent_bias_of_8),
      misread({"K's scales for V", "cache_scales"}, [](Params& op) { op.v_scales = op.k_scales; }),
      misread({"q_lens ignored", "padding_ignored"}, [](Params& op) { op.q_lens = {}; }),
      misread({"the last page read to its end", "padding_ignored key_range"},
              [](Params& op, HostTensors& storage) {
                const auto size = static_cast<double>(op.page_table ? op.k.shape[1] : 1);
                const reference::Matrix lengths =
                    (reference::load_all(op.kv_lens) / size).ceil() * size;
                reference::store_row(op.kv_lens = storage.allocate(op.kv_lens), 0, lengths.data());
              }),
  };
  return set;
}

}  // namespace plumbline
