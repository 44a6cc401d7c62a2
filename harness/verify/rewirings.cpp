#include "harness/verify/rewirings.h"

#include <fmt/format.h>

#include <algorithm>
#include <cstdlib>
#include <memory>
#include <set>
#include <utility>

namespace plumbline {
namespace {

void become(Edit& edit, const ReferenceWalk& walk, const Node& node) {
  struct Held {
    ReferenceWalk walk;
    Node node;
    std::optional<BoundNode> bound;
  };
  const auto held = std::make_shared<Held>(Held{walk, node});
  const BoundNode& bound = held->bound.emplace(held->walk, held->node);
  edit.op = bound.op(0, edit.step);
  edit.owners.push_back(held);
  const std::optional<Op> variance = bound.variance_op(edit.step);
  for (const Binding& input : node.inputs) {
    if (variance && walk.graph().values[input.value].kind == ValueKind::activation)
      edit.input_variances.emplace_back(input.operand, operand(*variance, input.operand));
  }
}

// Some rows of an output that the dump lacks, with the variance of the engine's roundings.
Ensemble unrecorded_output(const ReferenceWalk& walk, const Node& node,
                           const reference::Indices& rows) {
  const BoundNode bound(walk, node);
  Ensemble output = walk.blank(node.output());
  output.variance = output.storage.allocate(output.members[0]);
  for (const Piece& piece : bound.pieces(rows)) {
    const reference::Expected expected =
        bound.evaluate(piece, {.dtype = walk.settings().dtype,
                               .rounding = as_noise(walk.settings().rounding),
                               .detail = reference::Detail::rough});
    const auto store = [&](const TensorView& to, const reference::Matrix& values) {
      reference::store_rows(to.split(1, expected.heads),
                            reference::rows_of_tokens(piece.rows, expected.heads), values);
    };
    store(output.members[0], expected.value);
    store(output.variance,
          expected.variance + expected.bound.square() + expected.value.unaryExpr([&](double r) {
            return expected.grid.compute.known_rounding_variance(r);
          }));
  }
  return output;
}

// The inputs that a node could take from its own output, being of the same shape.
std::vector<Binding> through_inputs(const Graph& graph, const Node& node) {
  std::vector<Binding> inputs;
  if (!node.is_per_token() || node.makes_choices() || !node.rules().choices.empty()) return inputs;
  std::ranges::copy_if(node.inputs, std::back_inserter(inputs), [&](const Binding& input) {
    const Value& value = graph.values[input.value];
    return value.kind == ValueKind::activation && input.columns + input.channels == 0 &&
           value.shape == graph.output_of(node).shape;
  });
  return inputs;
}

// Two nodes, of which `second` should read `first`, in the other order.
struct SwappedPair {
  Node now_first, now_second;

  SwappedPair(const Node& first, const Binding& into_first, const Node& second,
              const Binding& into_second)
      : now_first(reading(second, into_second.operand, into_first.value)),
        now_second(reading(first, into_first.operand, second.output())) {}

  Cause cause(const Graph& graph) const {
    return {"ops_swapped",
            fmt::format("{} computed after {}, not before it", graph.output_of(now_second).name,
                        graph.output_of(now_first).name)};
  }

  void apply(Edit& edit, ReferenceWalk walk) const {
    reference::Indices rows = edit.tokens;
    for (int64_t& row : rows) row += walk.timeline().steps[edit.step].first_row;
    walk.set(now_first.output(), unrecorded_output(walk, now_first, rows));
    become(edit, walk, now_second);
  }
};

// "model.layers.3.mlp.up_proj.weight" for "model.layers.1.mlp.up_proj.weight"
std::optional<ValueId> counterpart(const Graph& graph, ValueId id, int own, int layer) {
  std::string name = graph.values[id].name;
  const std::string number = fmt::format(".{}.", own);
  const size_t place = name.find(number);
  if (place == std::string::npos) return std::nullopt;
  const auto found = graph.find(name.replace(place, number.size(), fmt::format(".{}.", layer)));
  return found && graph.values[*found].shape == graph.values[id].shape ? found : std::nullopt;
}

std::vector<Binding> weight_inputs(const Graph& graph, const Node& node) {
  std::vector<Binding> inputs;
  std::ranges::copy_if(node.inputs, std::back_inserter(inputs), [&](const Binding& input) {
    return graph.values[input.value].kind == ValueKind::weight;
  });
  return inputs;
}

// How many other weights of this size can be read in a second or two; at least the nearest two.
size_t affordable_count(const Value& weight) {
  constexpr int64_t kMostElements = 1 << 28;
  return std::max<int64_t>(
      2, kMostElements / TensorView::dense(nullptr, DType::f32,
                                           weight.is_packed() ? weight.packs : weight.shape)
                             .elements());
}

}  // namespace

Node reading(Node node, std::string_view operand, ValueId value) {
  std::ranges::find(node.inputs, operand, &Binding::operand)->value = value;
  return node;
}

std::optional<Ensemble> recorded_input(const Dump& dump, const ReferenceWalk& walk,
                                       const Node& node, size_t last_step) {
  for (const Recording& recording : read_outputs(dump, walk, node)) {
    if (recording.has_steps_through(last_step)) return as_input(recording, walk, node.output());
  }
  return std::nullopt;
}

Neighbourhood::Neighbourhood(const Dump& dump, const ReferenceWalk& walk, size_t last_step)
    : dump_(dump), graph_(walk.graph()), walk_(walk.without_emulations()), last_step_(last_step) {}

void Neighbourhood::load_weight(Edit& edit, std::string_view input, ValueId id) const {
  operand(edit.op, input) = host_weight(graph_.values[id], walk_.weights(), walk_.settings().dtype,
                                        edit.storage, Widening::never);
}

Mutation Neighbourhood::becoming(const Node& node) const {
  return [this, node](Edit& edit) { become(edit, walk_, node); };
}

bool Neighbourhood::hold(ValueId id) {
  if (walk_.holds(id)) return !walk_.value(id).members.empty();
  const Node* node = graph_.producer(id);
  if (node == nullptr) return false;
  if (auto recorded = recorded_input(dump_, walk_, *node, last_step_)) {
    recorded->members.resize(1);
    walk_.set(id, std::move(*recorded));
    return true;
  }
  if (graph_.values[id].recordable || !node->rules().is_sum || !hold_inputs(*node, id))
    return false;
  walk_.set(id, unrecorded_output(walk_, *node, reference::index_range(0, walk_.timeline().rows)));
  return true;
}

bool Neighbourhood::hold_inputs(const Node& node, ValueId except) {
  return std::ranges::all_of(node.inputs, [&](const Binding& input) {
    return input.value == except || graph_.values[input.value].kind != ValueKind::activation ||
           hold(input.value);
  });
}

void Neighbourhood::other_layers(std::span<const size_t> indices, size_t most) {
  const Node& first = graph_.nodes[indices[0]];
  const std::vector<Binding> weights = weight_inputs(graph_, first);
  if (weights.empty() || first.layer == kNoLayer) return;
  std::vector<int> layers;
  for (int layer = 0; layer <= std::ranges::max(graph_.nodes, {}, &Node::layer).layer; ++layer) {
    if (layer != first.layer && counterpart(graph_, weights[0].value, first.layer, layer))
      layers.push_back(layer);
  }
  // An index that is off by one, or stuck at 0, is the likeliest.
  std::ranges::stable_sort(
      layers, {}, [&](int layer) { return layer == 0 ? 1 : std::abs(layer - first.layer); });
  layers.resize(std::min({layers.size(), most, affordable_count(graph_.values[weights[0].value])}));
  for (const int layer : layers) {
    const Cause cause{"wrong_weight",
                      fmt::format("the weights of layer {}, not of layer {}", layer, first.layer)};
    propose(cause, Claim::exact, [this, layer](Edit& edit) {
      const Node& node = graph_.nodes[edit.node];
      for (const Binding& input : weight_inputs(graph_, node)) {
        if (const auto other = counterpart(graph_, input.value, node.layer, layer))
          load_weight(edit, input.operand, *other);
      }
    });
  }
}

void Neighbourhood::other_weights(const Node& node, size_t most) {
  for (const Binding& input : weight_inputs(graph_, node)) {
    const Value& own = graph_.values[input.value];
    std::vector<ValueId> others;
    for (ValueId id = 0; id < graph_.values.size(); ++id) {
      const Value& other = graph_.values[id];
      if (id != input.value && other.kind == ValueKind::weight && other.shape == own.shape &&
          other.dtype == own.dtype)
        others.push_back(id);
    }
    std::ranges::stable_sort(others, {}, [&](ValueId id) {
      return std::max(id, input.value) - std::min(id, input.value);
    });
    others.resize(std::min({others.size(), most, affordable_count(own)}));
    for (const ValueId id : others) {
      propose({"wrong_weight", fmt::format("{} in place of {}", name(id), own.name)}, Claim::fitted,
              [this, input, id](Edit& edit) { load_weight(edit, input.operand, id); });
    }
  }
}

void Neighbourhood::other_inputs(size_t index) {
  const Node& node = graph_.nodes[index];
  if (walk_.timeline().frozen && !node.is_per_token()) return;
  // This layer and the one before; for the head, the last layer.
  std::vector<ValueId> earlier;
  std::set<int> layers = {node.layer};
  for (size_t at = index; at-- > 0;) {
    layers.insert(graph_.nodes[at].layer);
    if (layers.size() > 2) break;
    earlier.push_back(graph_.nodes[at].output());
  }
  for (const Binding& input : node.inputs) {
    const Value& own = graph_.values[input.value];
    if (own.kind != ValueKind::activation || input.operand == node.rules().choices) continue;
    const Node* source = graph_.producer(input.value);
    for (const ValueId id : earlier) {
      const Value& other = graph_.values[id];
      // The causes of an unrecorded sum, and of the keys, say these more plainly.
      const bool named =
          source != nullptr && std::ranges::count(source->inputs, id, &Binding::value) > 0 &&
          (!own.recordable || (input.operand == "k" && source->rules().encodes_positions));
      if (named || id == input.value || other.shape != own.shape || other.dtype != own.dtype ||
          !hold(id))
        continue;
      propose({"wrong_input", fmt::format("{} read in place of {}", other.name, own.name)},
              Claim::fitted, becoming(reading(node, input.operand, id)));
    }
  }
  if (const auto own = node.rules().propose_inputs) own(*this, node);
}

void Neighbourhood::swaps_with_earlier(std::span<const size_t> indices) {
  // For each way to swap, the pair that each node takes part in.
  std::vector<std::map<size_t, SwappedPair>> ways;
  for (const size_t index : indices) {
    const Node& second = graph_.nodes[index];
    size_t way = 0;
    for (const Binding& into_second : through_inputs(graph_, second)) {
      const Node* first = graph_.producer(into_second.value);
      if (first == nullptr || first->outputs[0].heads != second.outputs[0].heads ||
          first->op.index() == second.op.index() || !hold_inputs(*first, first->output()))
        continue;
      for (const Binding& into_first : through_inputs(graph_, *first)) {
        ways.resize(std::max(ways.size(), ++way));
        ways[way - 1].emplace(index, SwappedPair(*first, into_first, second, into_second));
      }
    }
  }
  for (const std::map<size_t, SwappedPair>& pairs : ways) {
    if (pairs.size() < indices.size()) continue;
    propose(pairs.begin()->second.cause(graph_), Claim::exact,
            [this, pairs](Edit& edit) { pairs.at(edit.node).apply(edit, walk_); });
  }
}

void Neighbourhood::swaps_with_later(size_t index) {
  const Node& first = graph_.nodes[index];
  for (const Node& second : std::span(graph_.nodes).subspan(index + 1)) {
    for (const Binding& into_second : through_inputs(graph_, second)) {
      if (into_second.value != first.output() || !hold_inputs(second, first.output())) continue;
      for (const Binding& into_first : through_inputs(graph_, first)) {
        const SwappedPair pair(first, into_first, second, into_second);
        propose(pair.cause(graph_), Claim::exact,
                [this, pair](Edit& edit) { pair.apply(edit, walk_); });
        // A dump may name a tensor by its place, and not by the op that made it.
        if (first.outputs[0].heads == second.outputs[0].heads)
          propose(pair.cause(graph_), Claim::doubtful, becoming(pair.now_first));
      }
    }
  }
}

std::vector<Rewiring> Neighbourhood::of_recorded(size_t index) {
  constexpr size_t kMostWeights = 256;
  const Node& node = graph_.nodes[index];
  other_layers({&index, 1}, kMostWeights);
  other_weights(node, kMostWeights);
  if (const auto own = node.rules().propose_settings) own(*this, node);
  other_inputs(index);
  swaps_with_earlier({&index, 1});
  swaps_with_later(index);
  return std::exchange(found_, {});
}

std::vector<Rewiring> Neighbourhood::of_unrecorded(std::span<const size_t> indices) {
  constexpr size_t kMostWeights = 4;
  const Node& node = graph_.nodes[indices[0]];
  const bool alike = std::ranges::all_of(
      indices, [&](size_t index) { return graph_.nodes[index].op.index() == node.op.index(); });
  other_layers(indices, alike ? kMostWeights : graph_.nodes.size());
  if (alike && node.rules().propose_settings != nullptr) node.rules().propose_settings(*this, node);
  if (alike) swaps_with_earlier(indices);
  if (indices.size() == 1) {
    other_weights(node, kMostWeights);
    other_inputs(indices[0]);
  }
  return std::exchange(found_, {});
}

}  // namespace plumbline
