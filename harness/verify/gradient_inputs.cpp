#include "harness/verify/gradient_inputs.h"

#include <algorithm>

#include "reference/reference.h"
#include "reference/storage.h"

namespace plumbline {
namespace {

TensorView int32_view(const std::vector<int32_t>& values) {
  return TensorView::dense(const_cast<int32_t*>(values.data()), DType::i32, {std::ssize(values)});
}

// No dump has it, so it is what an exact forward pass would have saved.
void fill_log_sum_exp(const AttentionBackwardParams& op, HostTensors& memory) {
  AttentionParams forward = op.forward();
  forward.out = memory.allocate(op.out);
  reference::run(forward);
}

}  // namespace

GradientInputs::GradientInputs(const VerifyJob& job, const Timeline& timeline,
                               const BackwardGraph& backward)
    : job_(job), timeline_(timeline), backward_(backward), dtype_(job.dump.header().dtype) {}

TensorView GradientInputs::shape_of(ValueId id) const {
  const Value& value = backward_.graph.values[id];
  if (value.kind == ValueKind::positions) return int32_view(timeline_.positions);
  return TensorView::dense(nullptr, value.dtype.value_or(dtype_),
                           value.kind == ValueKind::activation
                               ? std::vector{timeline_.rows, value.features()}
                               : value.shape);
}

// Padding on the right needs no operand: a causal mask hides it from every real token.
void GradientInputs::add_padding(Op& op) const {
  auto* attention = std::get_if<AttentionBackwardParams>(&op);
  const std::vector<int32_t>& starts = timeline_.steps[0].starts;
  if (attention != nullptr && std::ranges::max(starts) > 0)
    attention->kv_starts = int32_view(starts);
}

Op GradientInputs::layout(const Node& node) const {
  Op op = bind(node, timeline_.batch, [&](ValueId id) { return shape_of(id); });
  add_padding(op);
  return op;
}

std::optional<Recording> GradientInputs::rebuilt_sum(ValueId id, std::string& why) const {
  const std::vector<Node>& nodes = job_.checkpoint.graph.nodes;
  const auto producer = std::ranges::find(nodes, id, &Node::output);
  if (producer == nodes.end() || !producer->is<AddParams>()) return std::nullopt;
  const auto a = exact_value(producer->input("a").value, why);
  const auto b = a ? exact_value(producer->input("b").value, why) : std::nullopt;
  if (!a || !b) return std::nullopt;
  Recording sum;
  sum.data = sum.memory.allocate(shape_of(id));
  reference::run(AddParams{a->data, b->data, sum.data});
  return sum;
}

std::optional<Recording> GradientInputs::exact_value(ValueId id, std::string& why) const {
  const Value& value = backward_.graph.values[id];
  const auto names = backward_.names.find(id);
  std::optional<Recording> found;
  for (const std::string& name :
       names != backward_.names.end() ? names->second : std::vector{value.name, value.alias}) {
    if (!found && value.recordable)
      found = read_recording(job_.dump, timeline_, name, value.features());
  }
  if (!found) {
    why = "its input " + value.name + " is not in the dump";
    return rebuilt_sum(id, why);
  }
  if (found->storage != DType::f64 || !found->is_finite(timeline_, 0)) {
    why = "its input " + found->name +
          (found->storage != DType::f64 ? " is stored in another 16-bit type" : " is not finite");
    return std::nullopt;
  }
  // Padding may hold anything, and meets only gradients of zero.
  for (int64_t row = 0; row < timeline_.rows; ++row) {
    if (timeline_.real[row] != 0) continue;
    const reference::Row values = reference::load_rows(found->data, {&row, 1});
    reference::store_row(found->data, row,
                         reference::Row(values.isFinite().select(values, 0)).data());
  }
  return found;
}

GradientInputs::Bound GradientInputs::bind_node(const Node& node, bool rounded) const {
  Bound bound;
  HostTensors& memory = bound.problem.tensors;
  std::map<ValueId, TensorView> views;
  for (const Binding& input : node.inputs) {
    const Value& value = backward_.graph.values[input.value];
    if (value.kind == ValueKind::weight || value.kind == ValueKind::constant) {
      views[input.value] = host_weight(value, job_.checkpoint.weights, dtype_, memory);
    } else if (input.operand == "lse") {
      views[input.value] = memory.allocate(shape_of(input.value));
    } else if (value.kind == ValueKind::activation) {
      std::string why;
      const std::optional<Recording> recording = exact_value(input.value, why);
      if (!recording) return {.lacking = why};
      const TensorView& copy = views[input.value] =
          memory.allocate(rounded ? shape_of(input.value) : recording->data);
      reference::convert(recording->data, copy);
    }
  }
  Op& op = bound.problem.op = bind(node, timeline_.batch, [&](ValueId id) {
    return views.contains(id) ? views[id] : shape_of(id);
  });
  add_padding(op);
  if (const auto* attention = std::get_if<AttentionBackwardParams>(&op))
    fill_log_sum_exp(*attention, memory);
  return bound;
}

}  // namespace plumbline
