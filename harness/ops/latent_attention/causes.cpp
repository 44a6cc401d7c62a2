#include "harness/ops/latent_attention/parts.h"
#include "reference/latent_attention/heads.h"

namespace plumbline {
namespace {

LatentAttentionParams& latent_of(Edit& edit) { return std::get<LatentAttentionParams>(edit.op); }

void try_as_attention(Suspect& plain) {
  const auto& op = std::get<AttentionParams>(plain.op);
  for (const auto causes : {try_attention_scale, try_key_causes, try_cache_causes})
    causes(plain, op);
}

}  // namespace

AttentionParams expanded_attention(const LatentAttentionParams& op, DType dtype,
                                   HostTensors& storage) {
  AttentionParams plain = op.on_latents(op.q, op.out);
  if (!op.expansion) return plain;
  const reference::Matrix rows = reference::load_all(op.k);
  const int64_t heads = op.q.shape[2];
  plain.k = storage.allocate(dtype, {op.k.shape[0], op.k.shape[1], heads, op.q.width()});
  plain.v = storage.allocate(dtype, {op.k.shape[0], op.k.shape[1], heads, op.out.width()});
  for (int64_t head = 0; head < heads; ++head) {
    const auto expanded = [&](const TensorView& stack) {
      return reference::dot_rows(rows.leftCols(op.latent_dim()),
                                 reference::expansion_of(stack, head));
    };
    const reference::Indices own = reference::index_range(head, rows.rows(), heads);
    reference::store_rows(
        plain.k, own,
        reference::side_by_side(expanded(op.key_expansion()), rows.rightCols(op.rope_dim())));
    reference::store_rows(plain.v, own, expanded(op.value_expansion()));
  }
  return plain;
}

void read_expansion_in_halves(LatentAttentionParams& op, HostTensors& storage) {
  if (!op.expansion) return;
  const int64_t keys = op.q.shape[2] * op.plain_dim();
  const TensorView stored = std::exchange(op.expansion, storage.allocate(op.expansion));
  reference::convert(stored.slice(0, 0, keys), op.key_expansion());
  reference::convert(stored.slice(0, keys, stored.rows() - keys), op.value_expansion());
}

void try_latent_causes(Suspect& suspect, const LatentAttentionParams& op) {
  constexpr int64_t kMostExpanded = 1 << 26;
  suspect.consider("latent_rope", "scores without their rotated part", [&](Edit& edit) {
    rewrite_token_rows(edit, "q", [&](reference::Matrix& q) { q.rightCols(op.rope_dim()) = 0; });
  });
  // The widths that a scale is mistakenly taken from, which say more than a fitted factor.
  for (const int64_t other : {op.k.width(), op.latent_dim(), op.q.width(), op.plain_dim()}) {
    suspect.consider(
        "attention_scale",
        fmt::format("attention with a scale of 1 / sqrt({}), not {:.6g}", other, op.scale),
        with_scalar("scale", 1 / std::sqrt(other)));
  }
  if (op.expansion) {
    suspect.consider("latent_layout", "an expansion read as all heads' keys and then their values",
                     [](Edit& edit) { read_expansion_in_halves(latent_of(edit), edit.storage); });
  } else {
    suspect.consider("latent_layout", "values from the last channels of the cache, not the first",
                     [&](Edit& edit) {
                       AttentionParams wrong = op.on_latents(op.q, op.out);
                       wrong.v = op.k.slice(3, op.rope_dim(), op.latent_dim());
                       edit.op = wrong;
                     });
  }
  if (op.expansion && op.k.rows() * op.q.shape[2] * op.q.width() > kMostExpanded) return;
  HostTensors storage;
  // These round as much as the expanded or the absorbed operands would.
  const Rounding alike =
      op.expansion ? Rounding::scaled_query | Rounding::probabilities | Rounding::partial_sums
                   : Rounding::none;
  suspect.consider_as(expanded_attention(op, DType::f64, storage), alike, try_as_attention);
}

}  // namespace plumbline
