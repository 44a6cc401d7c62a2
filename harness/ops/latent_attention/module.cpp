#include "harness/ops/latent_attention/parts.h"

namespace plumbline {
namespace {

// Of the cheaper form, unless one is asked for. The cache counts once, for keys and values both.
void count_latent_work(const LatentAttentionParams& op, Work& work) {
  AttentionParams attention = op.on_latents(op.q, op.out);
  attention.v = attention.k.slice(3, 0, 0);
  const double bytes_before = work.bytes_read;
  count_attention_work(attention, work);
  const auto heads = static_cast<double>(op.q.shape[2]);
  const double pairs = work.flops / (2 * heads * static_cast<double>(op.q.width()));
  const double keys = (work.bytes_read - bytes_before + size_in_bytes(op.k)) /
                      static_cast<double>(op.k.width() * size_of(op.k.dtype));
  const auto products = [&](LatentForm form) {
    return op.products(form, pairs, static_cast<double>(op.q.shape[0] * op.q.shape[1]), keys);
  };
  const bool is_free = op.expansion && op.form == LatentForm::either;
  work.flops = 2 * heads *
               (is_free ? std::min(products(LatentForm::absorbed), products(LatentForm::expanded))
                        : products(op.chosen_form()));
}

std::optional<Problem> latent_chunk(const LatentAttentionParams& op, int64_t first, int64_t end) {
  std::optional<Problem> chunk = attention_chunk(op.on_latents(op.q, op.out), first, end);
  if (!chunk) return chunk;
  Op own = op;
  for (const std::string_view name : {"q", "k", "out", "lse", "mask", "kv_lens"})
    operand(own, name) = operand(chunk->op, name);
  chunk->op = own;
  return chunk;
}

}  // namespace

template <>
OpModule make_module<LatentAttentionParams>() {
  return {
      .summary = "Latent attention over a compressed cache, absorbed or expanded",
      .always_handled = "q k out scale",
      .sequence = SequenceUse::reads_earlier_keys,
      .empty_rows_differ = true,
      .workloads = {latent_attention_workload()},
      .count_work = count_latent_work,
      .causes =
          {{"latent_rope", "Scores without their rotated part"},
           {"latent_layout",
            "Values from other channels of the cache, or the expansion's rows in another order"}},
      .shared_causes =
          "attention_scale causal_mask key_range kv_cache_stale kv_cache_ignored page_table "
          "padding_ignored mask_ignored sliding_window",
      .try_causes = try_latent_causes,
      .last_sequence =
          [](const LatentAttentionParams& op) {
            return op.page_table ? last_sequence_of(op, {"k"}) : last_sequence_of(op);
          },
      .chunk = latent_chunk,
      .state_bytes =
          [](const LatentAttentionParams& op) { return op.k.elements() * size_of(op.k.dtype); }};
}

}  // namespace plumbline
