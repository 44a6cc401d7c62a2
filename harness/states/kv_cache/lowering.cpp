// The part of lowering that makes attention read from, and append to, the KV cache.

#include <utility>

#include "harness/states/kv_cache/kv_cache.h"

namespace plumbline {
namespace {

// Adds a rotated copy of the heads that `binding` names, and points the binding at it. Returns
// the node that makes it.
Node rotate_binding(Graph& graph, Binding& binding, int layer) {
  const int64_t features = graph.features(binding);
  const ValueId rotated =
      graph.add({graph.values[binding.value].name + "_rotated", ValueKind::activation, {features}});
  Node node{HadamardParams{.order = hadamard_order(features / binding.heads)},
            {{"x", binding.value, 0, false, binding.first_column, binding.columns}},
            {{"out", rotated}},
            layer};
  binding = {binding.operand, rotated, binding.heads, binding.per_sequence};
  return node;
}

}  // namespace

void KvCache::attach(Graph& graph, int64_t tokens) const {
  const auto add_state = [&](const std::string& name, const TensorView& view) {
    return graph.add({.name = name, .kind = ValueKind::cache_state, .held = view});
  };
  const ValueId offsets = add_state("cache.offsets", offsets_);
  const ValueId lengths = add_state("cache.lengths", lengths_);
  const ValueId starts = add_state("cache.starts", starts_);
  std::vector<Node> nodes;
  for (Node& node : graph.nodes) {
    if (!node.reads_earlier_keys()) {
      nodes.push_back(std::move(node));
      continue;
    }
    const std::string name = graph.output_of(node).name;
    const std::string module = name.substr(0, name.rfind('.'));
    const Layer& held = layers_.at(node.kv_layer.value_or(node.layer));
    const ValueId keys = add_state(module + ".cache_append", held.keys);
    const ValueId values = add_state(module + ".cached_values", held.values);
    const int64_t heads = node.input("q").heads;
    TensorView visible = real_ ? broadcast_key_mask(real_, heads, tokens) : real_;
    if (const Sight sight = node.sight.value_or(Sight{});
        const TensorView own = mask_for(sight, tokens)) {
      visible = for_all_heads(own, heads);
      sight.make_way(node.op);
    }
    const ValueId mask =
        add_state("cache.mask", visible ? visible.slice(3, 0, held.slots()) : visible);
    std::vector<Binding> pages;
    std::vector<Binding> scales;
    if (held.page_table) pages = {{"page_table", add_state("cache.page_table", held.page_table)}};
    if (held.key_scales) {
      scales = {{"k_scales", add_state(module + ".key_scales", held.key_scales)},
                {"v_scales", add_state(module + ".value_scales", held.value_scales)}};
    }
    const auto join = [](std::vector<Binding>& bindings, const std::vector<Binding>& more) {
      bindings.insert(bindings.end(), more.begin(), more.end());
    };

    for (Binding& input : node.inputs) {
      const bool appended = !node.kv_layer && (input.operand == "k" || input.operand == "v");
      if (shape_.rotated && (appended || input.operand == "q"))
        nodes.push_back(rotate_binding(graph, input, node.layer));
    }
    if (!node.kv_layer) {
      Node append{CacheAppendParams{}, {}, {{"k_out", keys}, {"v_out", values}}, node.layer};
      if (held.values) {
        append.inputs = {node.input("k"), node.input("v")};
      } else {
        // The two halves of a row of latents go as the keys and the values do.
        const int64_t half = held.keys.width() / 2;
        const ValueId rows = node.input("k").value;
        append.inputs = {{"k", rows, 1, true, 0, half}, {"v", rows, 1, true, half, half}};
        append.outputs = {
            {"k_out", add_state(module + ".cache_append", held.keys.slice(3, 0, half))},
            {"v_out", add_state(module + ".cached_values", held.keys.slice(3, half, half))}};
      }
      append.inputs.push_back({"cache_offsets", offsets});
      nodes.push_back(std::move(append));
      join(nodes.back().inputs, pages);
      join(nodes.back().outputs, scales);
    }
    std::erase_if(node.inputs, [](const Binding& input) {
      return input.operand == "k" || input.operand == "v";
    });
    join(node.inputs, {{"k", keys}, {"kv_lens", lengths}, {"kv_starts", starts}, {"mask", mask}});
    if (held.values) node.inputs.push_back({"v", values});
    join(node.inputs, pages);
    join(node.inputs, scales);
    nodes.push_back(std::move(node));

    if (shape_.rotated) {
      // Attention now writes the rotated copy, and the same rotation turns that back.
      Node back = rotate_binding(graph, nodes.back().outputs[0], nodes.back().layer);
      std::swap(back.inputs[0].value, back.outputs[0].value);
      nodes.push_back(std::move(back));
    }
  }
  graph.nodes = std::move(nodes);
}

}  // namespace plumbline
