#include "harness/graph/backward.h"
#include "harness/verify/rewirings.h"
#include "reference/storage.h"

namespace plumbline {
namespace {

void differentiate_attention(Differentiator& pass, const Node& node) {
  if (node.has_input("sinks")) pass.refuse("attention's sinks");
  if (node.sight || node.prefix) pass.refuse("attention with a mask, or to an encoder");
  if (node.kv_layer) pass.refuse("attention to another layer's keys");
  const auto& op = std::get<AttentionParams>(node.op);
  const Binding lse{"lse", pass.add_unrecorded("lse", node.input("q").heads, DType::f32), 0, true};
  pass.emit(
      AttentionBackwardParams{
          .scale = op.scale, .softcap = op.softcap, .window = op.window, .causal = op.causal},
      {pass.saved("q"), pass.saved("k"), pass.saved("v"), node.outputs[0], lse,
       pass.incoming("dout")},
      {pass.gradient("dq", "q"), pass.gradient("dk", "k"), pass.gradient("dv", "v")});
}

// The query heads and the KV heads of each rank. Attention needs groups of one size, so a rank has
// whole groups or, with fewer KV heads than ranks, part of one group and a copy of its KV head.
std::pair<Runs, Runs> dealt_heads(const Node& node, int64_t ranks) {
  const int64_t kv_heads = node.input("k").heads;
  const int64_t group = node.input("q").heads / kv_heads;
  if (kv_heads >= ranks) return {scaled(dealt(kv_heads, ranks), group), dealt(kv_heads, ranks)};
  Runs queries;
  Runs keys;
  int64_t kv_head = 0;
  for (const Slice::Run& sharers : dealt(ranks, kv_heads)) {
    for (const Slice::Run& part : dealt(group, sharers.count)) {
      queries.push_back({kv_head * group + part.first, part.count});
      keys.push_back({kv_head, 1});
    }
    ++kv_head;
  }
  return {queries, keys};
}

bool deal_query_heads(SplitBlock& block, const Node& node) {
  const Binding& q = node.input("q");
  block.summed = scaled(dealt_heads(node, block.ranks).first, block.features(q) / q.heads);
  return q.heads >= block.ranks;
}

bool split_attention(SplitBlock& block, const Node& node, const Split& wanted) {
  const Binding& q = node.input("q");
  const int64_t dim = block.features(q) / q.heads;
  const auto [queries, keys] = dealt_heads(node, block.ranks);
  return q.heads >= block.ranks && wanted == Split{0, scaled(queries, dim)} &&
         block.split(node, {"q"}, wanted) &&
         block.split(node, {"k", "v"}, {0, scaled(keys, dim)}) &&
         block.split(node, {"sinks"}, {0, queries});
}

// Puts this step's rotated keys among the op's unrotated ones.
void restore_new_keys(Edit& edit, const TensorView& rotated) {
  auto& op = std::get<AttentionParams>(edit.op);
  const int64_t tokens = op.q.shape[1];
  const TensorView keys = copy_as(DType::f64, op.k, edit.storage);
  reference::convert(rotated.slice(1, edit.first_slot, tokens),
                     keys.slice(1, edit.first_slot, tokens));
  op.k = keys;
}

void propose_unrotated_keys(Neighbourhood& around, const Node& node) {
  const Graph& graph = around.walk().graph();
  const auto before_rope = [&](const Node& attention, std::string_view input) {
    const Node* rope = graph.producer(attention.input(input).value);
    const bool known =
        rope != nullptr && rope->is<RopeParams>() && around.hold(rope->input("q").value);
    return known ? std::optional(reading(attention, input, rope->input("q").value)) : std::nullopt;
  };
  const std::optional<Node> unrotated = before_rope(node, "k");
  if (!unrotated) return;
  const auto add = [&](const char* detail, Mutation mutation) {
    around.propose({"k_cached_before_rope", detail}, Claim::exact, std::move(mutation));
  };
  add("a cache that holds the earlier steps' K as it was before RoPE",
      [rewire = around.becoming(*unrotated)](Edit& edit) {
        const TensorView rotated = operand(edit.op, "k");
        rewire(edit);
        restore_new_keys(edit, rotated);
      });
  add("attention over K as it was before RoPE", around.becoming(*unrotated));
  // Turning q and all keys alike leaves their products as they were, but for the roundings.
  if (const std::optional<Node> neither = before_rope(*unrotated, "q")) {
    const float amplitude =
        std::get<RopeParams>(graph.producer(node.input("k").value)->op).amplitude;
    add("K cached before RoPE and turned to the query's position, or q and K not turned at all",
        [amplitude, rewire = around.becoming(*neither)](Edit& edit) {
          rewire(edit);
          std::get<AttentionParams>(edit.op).scale *= amplitude * amplitude;
          edit.more_rounding = Rounding::scaled_query | Rounding::scores;
        });
  }
}

}  // namespace

const NodeRules& attention_node_rules() {
  static constexpr NodeRules kRules{
      .is_causal = [](const Op& op) { return std::get<AttentionParams>(op).causal; },
      .differentiate = differentiate_attention,
      .deal_output = deal_query_heads,
      .split_output = split_attention,
      .propose_inputs =
          [](Neighbourhood& around, const Node& node) {
            propose_unrotated_keys(around, node);
            propose_sights(around, node);
          }};
  return kRules;
}

}  // namespace plumbline
