#include "harness/ops/attention/parts.h"
#include "reference/attention/rounded_cache.h"

namespace plumbline {

std::optional<Problem> attention_chunk(const AttentionParams& whole, int64_t first, int64_t end) {
  if (!whole.causal || whole.kv_starts || whole.q_lens) return std::nullopt;
  AttentionParams op = whole;
  Problem chunk;
  const int64_t later = op.q.shape[1] - end;
  for (TensorView* tensor : {&op.q, &op.out, &op.lse}) {
    if (*tensor) *tensor = tensor->slice(1, first, end - first);
  }
  const int64_t slots = op.slots() - (op.page_table ? 0 : later);
  for (TensorView* tensor : {&op.k, &op.v, &op.k_scales, &op.v_scales}) {
    if (*tensor && !op.page_table) *tensor = tensor->slice(1, 0, slots);
  }
  if (op.mask) op.mask = op.mask.slice(2, first, end - first).slice(3, 0, slots);
  if (op.kv_lens) {
    const reference::Matrix lengths = reference::load_all(op.kv_lens) - static_cast<double>(later);
    reference::store_row(op.kv_lens = chunk.tensors.allocate(op.kv_lens), 0, lengths.data());
  }
  chunk.op = op;
  return chunk;
}

namespace {

Op last_attending_sequence(const AttentionParams& op) {
  return op.page_table ? last_sequence_of(op, {"k", "v", "k_scales", "v_scales"})
                       : last_sequence_of(op);
}

int64_t cache_bytes(const AttentionParams& op) {
  return (op.k.elements() + op.v.elements()) * size_of(op.k.dtype) +
         2 * std::min(op.k_scales.elements() * size_of(DType::f32), op.k_scales.span_bytes());
}

std::vector<Rounding> cache_fittings(Rounding declared) {
  using enum Rounding;
  std::vector<Rounding> caches;
  const Rounding named = declared & kCacheRounding;
  if (named != none) caches = {named | (declared & coarser_keys), named | coarser_keys};
  for (const Rounding type : {cache_fp16, cache_bf16, cache_fp8, cache_q8_0, cache_q4_0}) {
    if (has_any(declared, type | any_cache)) caches.push_back(type);
  }
  if (has(declared, any_cache)) {
    for (const Rounding two :
         {cache_fp16 | cache_q8_0, cache_fp16 | cache_q4_0, cache_q8_0 | cache_q4_0})
      caches.insert(caches.end(), {two | coarser_keys, two});
  }
  std::erase_if(caches, [](Rounding cache) {
    return has(cache, coarser_keys) &&
           std::has_single_bit(static_cast<uint64_t>(cache & kCacheRounding));
  });
  for (size_t i = caches.size(); has(declared, rotated_cache) && i-- > 0;) {
    if (has_any(caches[i], cache_q8_0 | cache_q4_0))
      caches.insert(caches.begin() + static_cast<int64_t>(i), caches[i] | rotated_cache);
  }
  for (size_t i = caches.size(); has(declared, interleaved_keys) && i-- > 0;) {
    if (reference::CacheTypes(caches[i]).keys->block > 0)
      caches.insert(caches.begin() + static_cast<int64_t>(i) + 1, caches[i] | interleaved_keys);
  }
  return caches;
}

std::vector<Rounding> attention_fittings(const AttentionParams& op, Rounding declared) {
  using enum Rounding;
  std::vector queries = {none};
  if (has(declared, query_like_keys)) queries.push_back(query_like_keys);
  // Only a power of two makes no difference to the rounding.
  if (int exponent = 0; has(declared, query_like_keys) && std::frexp(op.scale, &exponent) != 0.5F)
    queries.push_back(query_like_keys | scaled_query);
  std::vector<Rounding> fittings;
  for (const Rounding noise : {none, probabilities_like_values, fp16_value_sum}) {
    if (!has(declared, noise)) continue;
    // Noise would hide that q is rounded, as it is wherever that noise arises.
    if (noise != none && queries.size() > 1 && queries[0] == none)
      std::rotate(queries.begin(), queries.begin() + 1, queries.end());
    for (const Rounding cache : cache_fittings(declared)) {
      const reference::Quantiser& values = *reference::CacheTypes(cache).values;
      if (noise != none && size_of(values.codes) != 2) continue;
      for (const Rounding query : queries) fittings.push_back(cache | query | noise);
    }
    if (noise != probabilities_like_values) fittings.push_back(noise);
  }
  return fittings;
}

}  // namespace

void count_attention_work(const AttentionParams& op, Work& work) {
  const auto [batch, tokens, heads, dim] = op.q.shape;
  int64_t pairs = 0;
  int64_t slots = 0;
  for (int64_t b = 0; b < batch; ++b) {
    for (int64_t t = 0; t < tokens; ++t) pairs += reference::visible_keys(op, b, t).size();
    const int64_t first =
        op.q_lens ? tokens - static_cast<int64_t>(reference::load(op.q_lens, b)) : 0;
    slots += std::max<int64_t>(0, reference::visible_keys(op, b, tokens - 1).end -
                                      reference::visible_keys(op, b, first).begin);
  }
  work.flops = 2 * static_cast<double>(pairs) * static_cast<double>(heads * (dim + op.v.width()));
  // A shared page counts once for each sequence that sees it.
  for (const TensorView& cached : {op.k, op.v, op.k_scales, op.v_scales}) {
    if (!cached || cached.strides[1] == 0) continue;
    work.bytes_read +=
        size_in_bytes(cached.slice(0, 0, 1).slice(1, 0, 1)) * static_cast<double>(slots) -
        size_in_bytes(cached);
  }
}

const NodeRules& attention_node_rules();

template <>
OpModule make_module<AttentionParams>() {
  return {
      .summary = "Scaled dot-product attention with grouped heads",
      .always_handled = "q k v out scale causal k_scales v_scales",
      .opt_in = "alibi_slopes value_dim",
      .sequence = SequenceUse::reads_earlier_keys,
      .empty_rows_differ = true,
      .workloads = {attention_workload(), cached_attention_workload()},
      .count_work = count_attention_work,
      .fitted_points = points_between(Rounding::cache_fp16, Rounding::fp16_value_sum),
      .fittings = attention_fittings,
      .causes = {{"gqa_head_map", "Query heads read the wrong KV heads"},
                 {"key_range", "Another range of keys, or another sequence's length"},
                 {"causal_mask", "A causal mask missing, shifted or aligned top-left"},
                 {"attention_scale", "Another scale"},
                 {"sliding_window", "Another window, or none"},
                 {"kv_cache_stale", "The newest keys missing, zero or repeated"},
                 {"kv_cache_ignored", "No earlier keys"},
                 {"page_table", "Pages taken in order, or the first sequence's"},
                 {"cache_scales", "Scales swapped, dropped, or only a row's first"},
                 {"padding_ignored", "Padding attended to"},
                 {"mask_ignored", "No mask tensor"},
                 {"softcap_ignored", "No soft-cap"},
                 {"sinks_ignored", "No sinks"},
                 {"alibi", "No ALiBi, or its slopes scaled, reversed or of the KV heads"},
                 {"lse_base", "A log-sum-exp in another base"},
                 {"k_cached_before_rope", "Keys cached as they were before RoPE"},
                 {"encoder_keys",
                  "An encoder's keys left out, cut by the window or turned by RoPE"}},
      .shared_causes = "decoding_table wrong_input term_factor sum_cut_short ops_swapped",
      .try_causes = try_attention_causes,
      .last_sequence = last_attending_sequence,
      .chunk = attention_chunk,
      .state_bytes = cache_bytes,
      .piece = attention_piece,
      .plan_pieces = plan_sliced_attention,
      .plugin_feature =
          [](const AttentionParams& op) { return op.v.width() != op.k.width() ? "value_dim" : ""; },
      .node_rules = &attention_node_rules()};
}

}  // namespace plumbline
