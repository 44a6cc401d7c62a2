#include "harness/graph/lowering.h"

#include <algorithm>
#include <utility>

namespace plumbline {

LoweredGraph::LoweredGraph(Graph logical, const Backend& backend, const State& state,
                           const StepShape& shape)
    : graph_(std::move(logical)), backend_(backend), shape_(shape), batch_(state.shape().batch) {
  state.attach(graph_, shape.tokens);
  while (shape.fuse && next_ < graph_.nodes.size()) {
    const size_t index = next_++;
    if (const auto fuse = graph_.nodes[index].rules().fuse) fuse(*this, index);
  }
  for (const Node& node : graph_.nodes) validate(layout(node));
}

TensorView LoweredGraph::layout(ValueId id) const {
  const Value& value = graph_.values[id];
  if (value.parent) return layout(*value.parent).slice(1, value.first_column, value.features());
  return value.layout(batch_ * shape_.tokens, shape_.dtype);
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
  next_ = first + 1;
  return true;
}

void LoweredGraph::split(size_t index, int64_t total, int64_t run,
                         const std::function<void(Node&, int64_t, int64_t)>& narrow) {
  if (run >= total) return;
  std::vector<Node> parts;
  for (int64_t first = 0; first < total; first += run)
    narrow(parts.emplace_back(graph_.nodes[index]), first, std::min(run, total - first));
  graph_.nodes.insert(graph_.nodes.erase(graph_.nodes.begin() + static_cast<std::ptrdiff_t>(index)),
                      parts.begin(), parts.end());
  next_ = index + parts.size();
}

StateShape with_rings(StateShape shape, int64_t longest_step, const Graph& graph,
                      const Backend& backend, DType dtype) {
  shape.longest_step = std::min(longest_step, shape.capacity);
  const auto state = make_state(nullptr, graph, dtype, shape);
  for (const int64_t tokens : {int64_t{1}, shape.longest_step}) {
    if (LoweredGraph(graph, backend, *state, {dtype, tokens, false}).refusal()) {
      shape.longest_step = 0;
      break;
    }
  }
  return shape;
}

}  // namespace plumbline
