#include "harness/models/blocks/adapter.h"

#include <fmt/format.h>

#include <algorithm>

#include "harness/models/graph_edits.h"
#include "harness/ops/scale/adapter_scale.h"

namespace plumbline {
namespace {

using AdapterWeights = std::map<std::string, TensorView>;

// The nodes that follow `projection`, and now make its output.
std::vector<Node> adapter_nodes(Graph& graph, Node& projection, const AdapterTerm& term,
                                const AdapterScale& origin, AdapterWeights& weights) {
  const ValueId output = projection.output();
  const Value whole = graph.values[output];
  // Where another adapter has diverted it, no dump has this sum.
  const bool is_first = !whole.name.ends_with(".base_layer");
  const ValueId base =
      graph.divert(projection, is_first ? whole.name + ".base_layer" : whole.name, true);
  int number = 0;
  const std::string module = is_first ? whole.name : whole.name.substr(0, whole.name.rfind('.'));
  while (graph.find(fmt::format("{}.lora_{}", module, number))) ++number;
  const std::string path = fmt::format("{}.lora_{}", module, number);
  if (!is_first)
    graph.values[output] = {
        .name = path + ".sum", .shape = whole.shape, .recordable = false, .dtype = whole.dtype};

  const auto inner = [&](const std::string& name, int64_t features) {
    return graph.add(
        {.name = name, .shape = {features}, .recordable = false, .dtype = whole.dtype});
  };
  const auto matrix = [&](const std::string& name, const TensorView& values) {
    weights[name] = values;
    return graph.add({.name = name,
                      .kind = ValueKind::weight,
                      .shape = {values.rows(), values.width()},
                      .dtype = whole.dtype});
  };
  const ValueId thin = inner(path + ".down", term.up.width()),
                wide = inner(path + ".up", whole.features()),
                scaled = inner(path, whole.features());
  const int layer = projection.layer;
  return {{LinearParams{},
           {projection.input("x"), {"weight", matrix(path + ".down.weight", term.down)}},
           {{"out", thin}},
           layer},
          {LinearParams{},
           {{"x", thin}, {"weight", matrix(path + ".up.weight", term.up)}},
           {{"out", wide}},
           layer},
          {ScaleParams{.factor = static_cast<float>(term.factor)},
           {{"x", wide}},
           {{"out", scaled}},
           layer,
           origin},
          {AddParams{}, {{"a", base}, {"b", scaled}}, {{"out", output}}, layer, origin}};
}

}  // namespace

void add_adapter(Checkpoint& checkpoint, const std::filesystem::path& path, double scale) {
  const auto adapter = std::make_shared<Adapter>(read_adapter(path, checkpoint));
  Graph& graph = checkpoint.graph;
  const auto weights = std::make_shared<AdapterWeights>();
  std::vector<Node> nodes, waiting;
  for (Node& node : graph.nodes) {
    // Projections of one input stay together, so that they can still be fused.
    const bool is_sibling = node.rules().is_projection && !waiting.empty() &&
                            node.input("x").value == waiting[0].input("x").value;
    if (!is_sibling) std::ranges::move(std::exchange(waiting, {}), std::back_inserter(nodes));
    const auto found = node.rules().is_projection
                           ? adapter->terms.find(graph.values[node.input("weight").value].name)
                           : adapter->terms.end();
    if (found != adapter->terms.end()) {
      AdapterTerm term = found->second;
      term.factor *= scale;
      const AdapterScale origin{
          path.string(),
          scale == 1 ? term.formula : fmt::format("{} times {}", scale, term.formula)};
      std::ranges::move(adapter_nodes(graph, node, term, origin, *weights),
                        std::back_inserter(waiting));
    }
    nodes.push_back(std::move(node));
  }
  std::ranges::move(waiting, std::back_inserter(nodes));
  graph.nodes = std::move(nodes);

  checkpoint.adapts_earlier_stages |= adapter->has_vision_terms;
  const WeightSource others = checkpoint.weights;
  checkpoint.weights = [adapter, weights, others](const Value& weight) {
    return weights->contains(weight.name) ? weights->at(weight.name) : others(weight);
  };
  checkpoint.weights.pieces = [weights, others](const Value& weight) {
    return weights->contains(weight.name) ? std::vector<TensorView>() : others.pieces(weight);
  };
}

}  // namespace plumbline
