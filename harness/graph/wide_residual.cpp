#include "harness/graph/wide_residual.h"

#include <algorithm>
#include <set>
#include <utility>

namespace plumbline {
namespace {

bool passes_on(const Node& node) { return node.rules().wide_input == WideInput::passed_on; }

// Every sum, and what passes one on, that only ops which take a wide input read.
std::set<ValueId> residual_stream(const Graph& graph) {
  std::set<ValueId> stream;
  for (const Node& node : graph.nodes) {
    if (node.rules().is_sum || (passes_on(node) && stream.contains(node.input("x").value)))
      stream.insert(node.output());
  }
  stream.erase(graph.output());
  for (size_t before = 0; std::exchange(before, stream.size()) != stream.size();) {
    for (const Node& node : graph.nodes) {
      if (node.rules().wide_input == WideInput::read) continue;
      if (passes_on(node) && stream.contains(node.input("x").value) &&
          stream.contains(node.output()))
        continue;
      for (const Binding& input : node.inputs) stream.erase(input.value);
      stream.erase(node.output());
    }
  }
  return stream;
}

}  // namespace

void widen_residual(Graph& graph, DType dtype, std::span<const std::shared_ptr<Backend>> backends) {
  if (dtype != DType::f16) return;
  const std::set<ValueId> stream = residual_stream(graph);
  Graph wide = graph;
  for (const ValueId id : stream) wide.values[id].dtype = DType::f32;
  for (const Node& node : wide.nodes) {
    const auto is_wide = [&](const Binding& operand) { return stream.contains(operand.value); };
    if (!is_wide(node.outputs[0]) && std::ranges::none_of(node.inputs, is_wide)) continue;
    for (const Binding& input : node.inputs) {
      Value& value = wide.values[input.value];
      if (passes_on(node) && value.kind != ValueKind::activation) value.dtype = DType::f32;
    }
    const Op op = bind(node, 1, [&](ValueId id) { return wide.values[id].layout(1, dtype); });
    if (std::ranges::any_of(backends,
                            [&](const auto& backend) { return backend->refusal(op).has_value(); }))
      return;
  }
  graph = std::move(wide);
}

}  // namespace plumbline
