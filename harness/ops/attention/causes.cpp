// The known wrong variants of attention's heads and scores.

#include <fmt/ranges.h>

#include "harness/ops/attention/parts.h"

namespace plumbline {
namespace {

// Which of K and V a wrong map of heads applies to.
struct MappedTensors {
  const char* name;
  bool k, v;
};
constexpr MappedTensors kBothMapped{"KV", true, true};

// Query head h reads head `map[h]`.
Mutation with_head_map(const reference::Indices& map, MappedTensors which = kBothMapped) {
  return [=](Edit& edit) {
    AttentionParams& op = attention_of(edit);
    op = with_plain_cache(op, edit.storage);
    const int64_t heads = op.q.shape[2];
    for (const auto& [tensor, mapped] : {std::pair{&op.k, which.k}, {&op.v, which.v}}) {
      const auto [batch, slots, kv_heads, dim] = tensor->shape;
      const TensorView expanded = edit.storage.allocate(tensor->dtype, {batch, slots, heads, dim});
      for (int64_t head = 0; head < heads; ++head) {
        const int64_t source = mapped ? map[head] % kv_heads : head / (heads / kv_heads);
        reference::convert(tensor->slice(2, source, 1), expanded.slice(2, head, 1));
      }
      *tensor = expanded;
    }
  };
}

// All query heads read one head, with no copy.
Mutation with_only_head(int64_t head, MappedTensors which) {
  return [=](Edit& edit) {
    AttentionParams& op = attention_of(edit);
    for (const auto& [tensor, mapped] : {std::pair{&op.k, which.k},
                                         {&op.k_scales, which.k},
                                         {&op.v, which.v},
                                         {&op.v_scales, which.v}}) {
      if (!mapped || !*tensor) continue;
      tensor->data = tensor->slice(2, head, 1).data;
      tensor->strides[2] = 0;
    }
  };
}

void known_head_maps(Suspect& suspect, const AttentionParams& op) {
  const int64_t heads = op.q.shape[2];
  const int64_t kv_heads = op.k.shape[2];
  const int64_t group = heads / kv_heads;
  if (kv_heads == 1) return;
  const auto try_map = [&](const char* rule, const std::function<int64_t(int64_t)>& kv_head_of) {
    reference::Indices map = reference::index_range(0, heads);
    std::ranges::transform(map, map.begin(), kv_head_of);
    suspect.consider("gqa_head_map",
                     fmt::format("query head h reading KV head {}, not h / {}",
                                 fmt::format(fmt::runtime(rule), kv_heads, group), group),
                     with_head_map(map));
  };
  try_map("h % {0}", [](int64_t h) { return h; });
  try_map("h / {0} % {0}", [=](int64_t h) { return h / kv_heads; });
  try_map("min(h / {0}, last)", [=](int64_t h) { return std::min(h / kv_heads, kv_heads - 1); });
  try_map("h / {1} + 1", [=](int64_t h) { return h / group + 1; });
  try_map("h / {1} - 1", [=](int64_t h) { return h / group + kv_heads - 1; });
  try_map("last - h / {1}", [=](int64_t h) { return kv_heads - 1 - h / group; });
  try_map("0", [](int64_t) { return 0; });
}

// Where the op's own output is seen, each head's error tells its own KV head.
void read_head_map(Suspect& suspect, int64_t kv_heads, MappedTensors which,
                   reference::Indices& map) {
  const int64_t heads = std::ssize(map);
  const int64_t tokens = std::ssize(suspect.evidence().sample()->tokens);
  reference::Matrix misfits = reference::Matrix::Zero(heads, kv_heads);
  for (int64_t kv_head = 0; kv_head < kv_heads; ++kv_head) {
    const reference::Matrix errors = suspect.evidence().residual(with_only_head(kv_head, which));
    const int64_t width = errors.size() / (tokens * heads);
    for (int64_t i = 0; i < errors.size(); ++i)
      misfits(i / width % heads, kv_head) += std::isnan(errors(i)) ? 0 : errors(i) * errors(i);
  }
  for (int64_t head = 0; head < heads; ++head) {
    int64_t best = 0;
    if (misfits.row(head).minCoeff(&best) < misfits(head, map[head]) / 2) map[head] = best;
  }
}

// Through a span the heads' errors mix, so they are tried one at a time.
void search_head_map(Suspect& suspect, int64_t kv_heads, reference::Indices& map) {
  double least = suspect.distance([](Edit&) {});
  for (size_t head = 0; head < map.size(); ++head) {
    reference::Indices other = map;
    for (other[head] = 0; other[head] < kv_heads; ++other[head]) {
      if (other[head] == map[head]) continue;
      if (const double distance = suspect.distance(with_head_map(other)); distance < least) {
        least = distance;
        map = other;
      }
    }
  }
}

void fitted_head_map(Suspect& suspect, const AttentionParams& op) {
  const int64_t heads = op.q.shape[2];
  const int64_t kv_heads = op.k.shape[2];
  if (kv_heads == 1 || !suspect.wants("gqa_head_map", Claim::shape)) return;
  const bool direct = suspect.evidence().sample() != nullptr;
  reference::Indices honest = reference::index_range(0, heads);
  for (int64_t& head : honest) head /= heads / kv_heads;
  for (const MappedTensors which : {kBothMapped, {"K", true, false}, {"V", false, true}}) {
    reference::Indices map = honest;
    if (direct) {
      read_head_map(suspect, kv_heads, which, map);
    } else if (which.k && which.v) {
      search_head_map(suspect, kv_heads, map);
    }
    if (map == honest) continue;
    suspect.consider("gqa_head_map",
                     fmt::format("the query heads reading {} heads {}, not h / {}", which.name,
                                 fmt::join(map, " "), heads / kv_heads),
                     with_head_map(map, which), Claim::shape, 1);
  }
}

void alibi_slopes(Suspect& suspect, const AttentionParams& op) {
  if (!op.alibi_slopes) return;
  const auto consider = [&](const char* detail,
                            const std::function<void(reference::Matrix&)>& change) {
    suspect.consider("alibi", detail,
                     [&](Edit& edit) { rewrite_operand(edit, "alibi_slopes", change); });
  };
  suspect.consider("alibi", "attention without ALiBi", without({"alibi_slopes"}));
  consider("ALiBi that is scaled with the scores",
           [&](reference::Matrix& slopes) { slopes *= op.scale; });
  consider("ALiBi that favours far keys", [](reference::Matrix& slopes) { slopes = -slopes; });
  consider("ALiBi in base 2", [](reference::Matrix& slopes) { slopes *= std::numbers::ln2; });
  consider("ALiBi with the slope of each KV head's number", [&](reference::Matrix& slopes) {
    for (int64_t head = slopes.size(); head-- > 0;)
      slopes(head) = slopes(head / (slopes.size() / op.k.shape[2]));
  });
}

void sink_terms(Suspect& suspect, const AttentionParams& op) {
  if (!op.sinks) return;
  suspect.consider("sinks_ignored", "attention without its sinks", without({"sinks"}));
  suspect.fit("term_factor", "a softmax that counts each sink {} times",
              {.low = 1.0 / 64, .high = 64}, [](Edit& edit, double times) {
                rewrite_operand(edit, "sinks",
                                [=](reference::Matrix& sinks) { sinks += std::log(times); });
              });
  suspect.consider("ops_swapped", "sinks that are scaled with the scores", [&](Edit& edit) {
    rewrite_operand(edit, "sinks", [&](reference::Matrix& sinks) { sinks *= op.scale; });
  });
}

void order_of_score_steps(Suspect& suspect, const AttentionParams& op) {
  if (op.softcap > 0) {
    suspect.consider("softcap_ignored", "attention without its soft-cap",
                     with_scalar("softcap", 0));
    suspect.consider("ops_swapped", "the soft-cap applied before the scale",
                     [](Edit& edit) { attention_of(edit).softcap *= attention_of(edit).scale; });
  }
  if (op.mask && is_float(op.mask.dtype)) {
    suspect.consider("ops_swapped", "the mask added before the scale", [&](Edit& edit) {
      rewrite_operand(edit, "mask", [&](reference::Matrix& mask) { mask *= op.scale; });
    });
  }
}

void lse_base(Suspect& suspect, const AttentionParams& /*op*/) {
  const OutputSample* sample = suspect.evidence().sample();
  if (sample == nullptr || sample->honest.operand != "lse") return;
  suspect.consider("lse_base", "a log-sum-exp in base 2", [](Edit& edit) {
    edit.factors = reference::Matrix::Constant(1, 1, std::numbers::log2e);
    edit.rounds_before_factors = true;
  });
}

}  // namespace

void try_attention_scale(Suspect& suspect, const AttentionParams& op) {
  suspect.fit("attention_scale",
              fmt::format("attention with {{}} times the scale of {:.6g}", op.scale),
              {.low = 1.0 / 64, .high = 64}, times_scale<AttentionParams>);
}

void try_attention_causes(Suspect& suspect, const AttentionParams& op) {
  for (const auto cause :
       {known_head_maps, fitted_head_map, try_key_causes, try_cache_causes, try_attention_scale,
        alibi_slopes, sink_terms, order_of_score_steps, lse_base}) {
    cause(suspect, op);
  }
  try_sum_cut_short(suspect, "q", "q.k");
}

}  // namespace plumbline
