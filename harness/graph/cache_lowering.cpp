// The part of lowering that makes attention read from, and append to, the KV cache.

#include <utility>

#include "harness/graph/lowering.h"

namespace plumbline {
namespace {

// Adds the rotated twin of the heads that `binding` names, and points the binding at it. Returns
// the node that makes the twin from them.
Node rotate_binding(Graph& graph, Binding& binding, int layer) {
  const int64_t features =
      binding.columns > 0 ? binding.columns : graph.values[binding.value].features();
  const ValueId twin =
      graph.add({graph.values[binding.value].name + "_rotated", ValueKind::activation, {features}});
  Node node{HadamardParams{.order = hadamard_order(features / binding.heads)},
            {{"x", binding.value, 0, false, binding.first_column, binding.columns}},
            {{"out", twin}},
            layer};
  binding = {binding.operand, twin, binding.heads, binding.per_sequence};
  return node;
}

}  // namespace

ValueId LoweredGraph::add_state(std::string name, const TensorView& view) {
  const ValueId id = graph_.add({std::move(name), ValueKind::cache_state});
  states_[id] = view;
  return id;
}

void LoweredGraph::attach_cache(const KvCache& cache) {
  const ValueId offsets = add_state("cache.offsets", cache.offsets());
  const ValueId lengths = add_state("cache.lengths", cache.lengths());
  const ValueId starts = add_state("cache.starts", cache.starts());
  std::vector<Node> nodes;
  for (Node& node : graph_.nodes) {
    if (!node.is<AttentionParams>()) {
      nodes.push_back(std::move(node));
      continue;
    }
    const std::string module = name(node).substr(0, name(node).rfind('.'));
    const int owner = node.kv_layer.value_or(node.layer);
    const KvCache::Layer& held = cache.layer(owner);
    const ValueId keys = add_state(module + ".cache_append", held.keys);
    const ValueId values = add_state(module + ".cached_values", held.values);
    const ValueId mask =
        add_state("cache.mask", cache.mask(owner, node.input("q").heads, shape_.tokens));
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
      if (cache.shape().rotated && (appended || input.operand == "q"))
        nodes.push_back(rotate_binding(graph_, input, node.layer));
    }
    if (!node.kv_layer) {
      nodes.push_back({CacheAppendParams{},
                       {node.input("k"), node.input("v"), {"cache_offsets", offsets}},
                       {{"k_out", keys}, {"v_out", values}},
                       node.layer});
      join(nodes.back().inputs, pages);
      join(nodes.back().outputs, scales);
    }
    std::erase_if(node.inputs, [](const Binding& input) {
      return input.operand == "k" || input.operand == "v";
    });
    join(node.inputs,
         {{"k", keys}, {"v", values}, {"kv_lens", lengths}, {"kv_starts", starts}, {"mask", mask}});
    join(node.inputs, pages);
    join(node.inputs, scales);
    nodes.push_back(std::move(node));

    if (cache.shape().rotated) {
      // Attention now writes the twin, and the same rotation turns that back.
      Node back = rotate_binding(graph_, nodes.back().outputs[0], nodes.back().layer);
      std::swap(back.inputs[0].value, back.outputs[0].value);
      nodes.push_back(std::move(back));
    }
  }
  graph_.nodes = std::move(nodes);
}

}  // namespace plumbline
