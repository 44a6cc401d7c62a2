#include "harness/graph/lowering.h"

#include <utility>

namespace plumbline {
namespace {

Binding rebound(Binding binding, std::string_view operand) {
  binding.operand = operand;
  return binding;
}

// The activations "a.q_proj" and "a.k_proj" give "a.q_proj+k_proj".
std::string joined_name(const Graph& graph, const std::vector<ValueId>& ids) {
  std::string name = graph.values[ids[0]].name;
  const size_t shared =
      graph.values[ids[0]].kind == ValueKind::activation ? name.rfind('.') + 1 : 0;
  for (size_t i = 1; i < ids.size(); ++i) name += "+" + graph.values[ids[i]].name.substr(shared);
  return name;
}

// The values joined along their first axis.
Value stacked_value(const Graph& graph, const std::vector<ValueId>& ids) {
  Value value{joined_name(graph, ids), graph.values[ids[0]].kind, graph.values[ids[0]].shape};
  for (size_t i = 1; i < ids.size(); ++i) value.shape[0] += graph.values[ids[i]].shape[0];
  value.parts = ids;
  return value;
}

}  // namespace

LoweredGraph::LoweredGraph(Graph logical, const Backend& backend, const KvCache& cache,
                           const StepShape& shape)
    : graph_(std::move(logical)), backend_(backend), shape_(shape), batch_(cache.shape().batch) {
  attach_cache(cache);
  if (shape.fuse) {
    for (const auto pass : {&LoweredGraph::fuse_linears, &LoweredGraph::fuse_rope_with_append,
                            &LoweredGraph::fuse_add_with_norm}) {
      for (size_t first = 0; first + 1 < graph_.nodes.size(); ++first) (this->*pass)(first);
    }
  }
  for (const Node& node : graph_.nodes) validate(layout(node));
}

TensorView LoweredGraph::layout(ValueId id) const {
  const Value& value = graph_.values[id];
  const int64_t rows = batch_ * shape_.tokens;
  const DType dtype = value.dtype.value_or(shape_.dtype);
  switch (value.kind) {
    case ValueKind::activation:
      if (value.parent) return layout(*value.parent).slice(1, value.first_column, value.features());
      return TensorView::dense(nullptr, dtype, {rows, value.features()});
    case ValueKind::weight:
    case ValueKind::constant:
      return TensorView::dense(nullptr, dtype, value.shape);
    case ValueKind::cache_state:
      return states_.contains(id) ? states_.at(id) : TensorView{};
    default:
      return TensorView::dense(nullptr, DType::i32, {rows});
  }
}

Op LoweredGraph::layout(const Node& node) const {
  return bind(node, batch_, [&](ValueId id) { return layout(id); });
}

std::optional<std::string> LoweredGraph::refusal() const {
  for (const Node& node : graph_.nodes) {
    if (const auto reason = backend_.refusal(layout(node))) return name(node) + ": " + *reason;
  }
  return std::nullopt;
}

bool LoweredGraph::replace(size_t first, size_t count, const Node& fused) {
  if (backend_.refusal(layout(fused))) return false;
  const auto place = graph_.nodes.begin() + static_cast<std::ptrdiff_t>(first);
  *place = fused;
  graph_.nodes.erase(place + 1, place + static_cast<std::ptrdiff_t>(count));
  return true;
}

void LoweredGraph::fuse_linears(size_t first) {
  Node fused = graph_.nodes[first];
  if (fused.layer == kNoLayer) return;  // a model's heads are read apart
  std::vector<const Node*> siblings;
  for (size_t next = first; next < graph_.nodes.size(); ++next) {
    const Node& node = graph_.nodes[next];
    if (!node.is<LinearParams>() || node.inputs.size() != fused.inputs.size() ||
        node.input("x").value != fused.input("x").value) {
      break;
    }
    siblings.push_back(&node);
  }
  if (siblings.size() < 2) return;

  const auto stack = [&](auto&& value_of) {
    std::vector<ValueId> ids;
    ids.reserve(siblings.size());
    for (const Node* sibling : siblings) ids.push_back(value_of(*sibling));
    return graph_.add(stacked_value(graph_, ids));
  };
  for (Binding& input : fused.inputs) {
    if (input.operand != "x")
      input.value = stack([&](const Node& node) { return node.input(input.operand).value; });
  }
  const ValueId output = fused.outputs[0].value =
      stack([](const Node& node) { return node.output(); });
  if (!replace(first, siblings.size(), fused)) return;
  int64_t column = 0;
  for (const ValueId part : graph_.values[output].parts) {
    graph_.values[part].parent = output;
    graph_.values[part].first_column =
        std::exchange(column, column + graph_.values[part].features());
  }
}

void LoweredGraph::fuse_rope_with_append(size_t first) {
  constexpr size_t kPlainAppendOperands = 5;  // RoPE takes no page table and no scales
  if (first + 2 >= graph_.nodes.size()) return;
  Node fused = graph_.nodes[first];
  const Node& keys = graph_.nodes[first + 1];
  const Node& append = graph_.nodes[first + 2];
  if (!fused.is<RopeParams>() || !keys.is<RopeParams>() || !append.is<CacheAppendParams>() ||
      append.inputs.size() + append.outputs.size() > kPlainAppendOperands ||
      append.input("k").value != keys.output() ||
      keys.input("inv_freq").value != fused.input("inv_freq").value) {
    return;
  }
  fused.inputs.insert(fused.inputs.end(), {rebound(keys.input("q"), "k"), append.input("v"),
                                           append.input("cache_offsets")});
  fused.outputs.insert(fused.outputs.end(), append.outputs.begin(), append.outputs.end());
  replace(first, 3, fused);
}

void LoweredGraph::fuse_add_with_norm(size_t first) {
  const Node& add = graph_.nodes[first];
  Node fused = graph_.nodes[first + 1];
  if (!add.is<AddParams>() || !fused.is<RmsNormParams>() ||
      fused.input("x").value != add.output() || fused.input("x").heads > 0) {
    return;
  }
  fused.inputs = {rebound(add.input("b"), "x"), rebound(add.input("a"), "residual"),
                  fused.input("weight")};
  fused.outputs.push_back({"sum", add.output()});
  replace(first, 2, fused);
}

}  // namespace plumbline
