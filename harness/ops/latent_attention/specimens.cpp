#include "harness/ops/attention/toy_attention.h"
#include "harness/ops/latent_attention/parts.h"
#include "reference/latent_attention/heads.h"

namespace plumbline {
namespace {

Routine toy_expanded(const Routine& attention) {
  return [=](const LatentAttentionParams& op, int call) {
    HostTensors storage;
    attention(expanded_attention(op, op.q.dtype, storage), call);
  };
}

Routine toy_absorbed(const Routine& attention) {
  return [=](const LatentAttentionParams& op, int call) {
    if (!op.expansion) return attention(op.on_latents(op.q, op.out), call);
    HostTensors storage;
    const int64_t heads = op.q.shape[2];
    const auto heads_of = [&](int64_t width) {
      return storage.allocate(op.q.dtype, {op.q.shape[0], op.q.shape[1], op.q.shape[2], width});
    };
    const auto rows_of = [&](int64_t head) {
      return reference::index_range(head, op.q.rows() / heads, heads);
    };
    const AttentionParams inner = op.on_latents(heads_of(op.k.width()), heads_of(op.latent_dim()));
    for (int64_t head = 0; head < heads; ++head) {
      const reference::Matrix q = reference::load_rows(op.q, rows_of(head));
      const reference::Matrix turned = reference::product(
          q.leftCols(op.plain_dim()), reference::expansion_of(op.key_expansion(), head));
      reference::store_rows(inner.q, rows_of(head),
                            reference::side_by_side(turned, q.rightCols(op.rope_dim())));
    }
    attention(inner, call);
    for (int64_t head = 0; head < heads; ++head) {
      reference::store_rows(
          op.out, rows_of(head),
          reference::dot_rows(reference::load_rows(inner.out, rows_of(head)),
                              reference::expansion_of(op.value_expansion(), head)));
    }
  };
}

}  // namespace

SpecimenSet latent_specimens() {
  using Params = LatentAttentionParams;
  const Routine flash = gathering_attention({});
  const Misreading<Params> misread{toy_absorbed(flash)};
  const auto absorbed_with = [&](const Label& label, void (*spoil)(AttentionParams&)) {
    return Specimen{label, toy_absorbed(Misreading<AttentionParams>{flash}(label, spoil).run)};
  };
  SpecimenSet set{.product_axes = {"batch", "heads", "latent_dim", "q_len", "kv_len"}};
  set.honest = {
      {"absorbed", misread.honest, Rounding::probabilities | Rounding::absorbed_heads},
      {"eager, expanded",
       toy_expanded(gathering_attention({.rounding = kEagerRounding, .normalises_first = true})),
       kEagerRounding},
      {"flash, expanded", toy_expanded(flash), Rounding::probabilities | Rounding::expanded_cache}};
  set.bugs = {
      misread({"scale from the absorbed width", "attention_scale"},
              [](Params& op) { op.scale = 1 / std::sqrt(static_cast<float>(op.k.width())); }),
      misread({"YaRN's factor on the scale not squared", "attention_scale"},
              [](Params& op) { op.scale /= 1.3689F; }),
      absorbed_with({"scores of the latents alone", "latent_rope"},
                    [](AttentionParams& op) { op.q.shape[3] = op.k.shape[3] = op.v.width(); }),
      absorbed_with({"values from the end of a slot", "latent_layout"},
                    [](AttentionParams& op) {
                      op.v = op.k.slice(3, op.k.width() - op.v.width(), op.v.width());
                    }),
      misread({"expansion split into all keys and all values", "latent_layout"},
              read_expansion_in_halves),
      {{"a chunk's mask aligned top-left", "causal_mask key_range"},
       toy_expanded(gathering_attention({.bug = AttentionBug::top_left_mask}))},
      {{"pages taken to lie in order", "page_table"},
       toy_absorbed(gathering_attention({}, CacheBug::pages_in_order))},
      {{"log-sum-exp in base 2", "lse_base output_factor"},
       toy_absorbed(gathering_attention({.bug = AttentionBug::lse_in_base_2}))},
  };
  add_output_bugs(set);
  return set;
}

}  // namespace plumbline
