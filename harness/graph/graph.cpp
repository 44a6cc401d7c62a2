#include "harness/graph/graph.h"

#include <algorithm>
#include <set>
#include <stdexcept>
#include <utility>

#include "reference/storage.h"

namespace plumbline {

TensorView Value::layout(int64_t rows, DType model_dtype) const {
  if (kind == ValueKind::cache_state) return held;
  if (is_parameter()) return TensorView::dense(nullptr, dtype.value_or(model_dtype), shape);
  if (kind == ValueKind::token_flags) return TensorView::dense(nullptr, DType::boolean, {rows});
  if (kind == ValueKind::positions && !shape.empty())
    return TensorView::dense(nullptr, DType::i32, {rows, features()});
  if (kind != ValueKind::activation) return TensorView::dense(nullptr, DType::i32, {rows});
  return TensorView::dense(nullptr, dtype.value_or(model_dtype), {rows, features()});
}

TensorView Value::derive(std::span<const int32_t> ids, std::span<const int32_t> positions,
                         HostTensors& storage) const {
  const TensorView derived = storage.allocate(layout(std::ssize(positions), DType::f32));
  for (int64_t i = 0; i < std::ssize(positions); ++i)
    reference::store(derived, i, of_token(ids.empty() ? 0 : ids[i], positions[i]));
  return derived;
}

bool Node::has_input(std::string_view operand) const {
  return std::ranges::count(inputs, operand, &Binding::operand) > 0;
}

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

int64_t Graph::features(const Binding& binding) const {
  if (binding.channels > 0) return binding.heads * binding.channels;
  return binding.columns > 0 ? binding.columns : values[binding.value].features();
}

bool Graph::varies_by_step(const Node& node) const {
  return std::ranges::any_of(
      node.inputs, [&](const Binding& input) { return values[input.value].at_length != nullptr; });
}

bool Graph::has_recurrence() const {
  return std::ranges::any_of(nodes, [](const Node& node) { return is_recurrent(node.op); });
}

ValueId Graph::divert(Node& node, const std::string& name, bool recordable) {
  Value diverted{.name = name,
                 .shape = output_of(node).shape,
                 .recordable = recordable,
                 .dtype = output_of(node).dtype};
  return node.outputs[0].value = add(std::move(diverted));
}

const Node* Graph::producer(ValueId id) const {
  const auto found = std::ranges::find(nodes, id, &Node::output);
  return found == nodes.end() ? nullptr : &*found;
}

std::vector<size_t> Graph::nodes_behind(size_t last,
                                        const std::function<bool(size_t)>& given) const {
  std::vector<size_t> behind;
  std::set<ValueId> wanted = {nodes[last].output()};
  for (size_t at = last + 1; at-- > 0;) {
    if (!wanted.contains(nodes[at].output()) || (at < last && given(at))) continue;
    behind.insert(behind.begin(), at);
    for (const Binding& input : nodes[at].inputs) wanted.insert(input.value);
  }
  return behind;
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
  for (const ValueId id : outputs) last[id] = last[values[id].parent.value_or(id)] = nodes.size();
  return last;
}

Op bind(const Node& node, int64_t batch, const std::function<TensorView(ValueId)>& view_of) {
  Op op = node.op;
  for (const auto* bindings : {&node.inputs, &node.outputs}) {
    for (const Binding& binding : *bindings) {
      TensorView view = view_of(binding.value);
      if (view && binding.rows > 0) view = view.slice(0, binding.first_row, binding.rows);
      if (view && binding.columns > 0) view = view.slice(1, binding.first_column, binding.columns);
      if (view && binding.heads > 0) view = view.split(1, binding.heads);
      if (view && binding.channels > 0)
        view = view.slice(2, binding.first_channel, binding.channels);
      if (view && binding.per_sequence) view = view.split(0, batch);
      operand(op, binding.operand) = view;
    }
  }
  return op;
}

}  // namespace plumbline
