#include "harness/graph/graph.h"

#include <algorithm>
#include <stdexcept>
#include <utility>

namespace plumbline {

const Binding& Node::input(std::string_view operand) const {
  const auto found = std::ranges::find(inputs, operand, &Binding::operand);
  if (found == inputs.end())
    throw std::out_of_range("the node has no input " + std::string(operand));
  return *found;
}

ValueId Graph::add(Value value) {
  values.push_back(std::move(value));
  return values.size() - 1;
}

std::optional<ValueId> Graph::find(std::string_view name) const {
  const auto found = std::ranges::find(values, name, &Value::name);
  if (found == values.end()) return std::nullopt;
  return found - values.begin();
}

std::vector<size_t> Graph::last_uses() const {
  std::vector<size_t> last(values.size());
  for (size_t index = 0; index < nodes.size(); ++index) {
    for (const auto* bindings : {&nodes[index].inputs, &nodes[index].outputs}) {
      for (const Binding& binding : *bindings) {
        last[binding.value] = last[values[binding.value].parent.value_or(binding.value)] = index;
      }
    }
  }
  return last;
}

Op bind(const Node& node, int64_t batch, const std::function<TensorView(ValueId)>& view_of) {
  Op op = node.op;
  for (const auto* bindings : {&node.inputs, &node.outputs}) {
    for (const Binding& binding : *bindings) {
      TensorView view = view_of(binding.value);
      if (view && binding.columns > 0) view = view.slice(1, binding.first_column, binding.columns);
      if (view && binding.heads > 0) view = view.split(1, binding.heads);
      if (view && binding.per_sequence) view = view.split(0, batch);
      operand(op, binding.operand) = view;
    }
  }
  return op;
}

}  // namespace plumbline
