#include "harness/graph/backward.h"

#include <fmt/format.h>

#include "harness/base/input_error.h"
#include "harness/io/tensor_names.h"

namespace plumbline {

void Differentiator::refuse(const std::string& what) const {
  throw InputError(fmt::format("{} cannot be differentiated: there is no gradient rule for {}",
                               forward_.output_of(*node_).name, what));
}

ValueId Differentiator::add_unrecorded(std::string_view suffix, int64_t features,
                                       std::optional<DType> dtype) {
  const std::string name = fmt::format("{}.{}", forward_.output_of(*node_).name, suffix);
  return result_.graph.add(
      {.name = name, .shape = {features}, .recordable = false, .dtype = dtype});
}

void Differentiator::emit(const Op& op, std::vector<Binding> inputs, std::vector<Binding> outputs) {
  result_.graph.nodes.push_back({op, std::move(inputs), std::move(outputs), node_->layer});
}

// Once every reader of the value has been differentiated. With no reader in reach, its gradient
// is an input of the backward pass.
ValueId Differentiator::total_gradient(ValueId id) {
  const Value& value = forward_.values[id];
  const auto add_total = [&](const std::string& name) {
    return result_.graph.add(
        {.name = name, .kind = value.kind, .shape = value.shape, .recordable = false});
  };
  const std::vector<ValueId> shares = std::move(shares_[id]);
  shares_.erase(id);
  ValueId total = shares.empty() ? add_total("") : shares[0];
  for (size_t i = 1; i < shares.size(); ++i) {
    const ValueId sum = add_total(fmt::format("{}.grad.{}", value.name, i));
    emit(op_that(&NodeRules::is_sum), {{"a", total}, {"b", shares[i]}}, {{"out", sum}});
    total = sum;
  }
  if (value.recordable) name_gradient(total, value);
  return total;
}

void Differentiator::name_gradient(ValueId gradient, const Value& of) {
  std::vector<std::string>& names = result_.names[gradient];
  names.push_back(of.name + ".grad");
  if (!of.alias.empty()) names.push_back(of.alias + ".grad");
  result_.graph.values[gradient].name = names[0];
  result_.graph.values[gradient].recordable = true;
}

Binding Differentiator::incoming(std::string_view operand) const {
  return {operand, incoming_, node_->outputs[0].heads, node_->outputs[0].per_sequence};
}

Binding Differentiator::gradient(std::string_view operand, std::string_view input) {
  const Binding& of = saved(input);
  const Value& value = forward_.values[of.value];
  if (value.kind == ValueKind::weight) {
    const ValueId own =
        result_.graph.add({.name = fmt::format("{}.{}", forward_.output_of(*node_).name, operand),
                           .kind = ValueKind::weight,
                           .shape = value.shape,
                           .recordable = false});
    readers_[of.value] > 1 ? shares_[of.value].push_back(own) : name_gradient(own, value);
    return {operand, own};
  }
  if (value.kind != ValueKind::activation) refuse("a norm without a weight");
  const ValueId share = shares_[of.value].emplace_back(add_unrecorded(operand, value.features()));
  return {operand, share, of.heads, of.per_sequence};
}

void Differentiator::defer_factor(std::string_view input, float factor) {
  shares_[saved(input).value].push_back(incoming_);
  factors_[saved(input).value] = factor;
}

void Differentiator::differentiate_loss() {
  node_ = &forward_.nodes.back();
  const Value& logits = forward_.output_of(*node_);
  Graph& graph = result_.graph;
  const ValueId targets = graph.add({std::string(kLossTargets), ValueKind::token_ids});
  const ValueId dout = graph.add({.shape = {1}, .dtype = DType::f32});
  name_gradient(dout, {std::string(kLoss)});
  const ValueId share =
      shares_[node_->output()].emplace_back(add_unrecorded("dlogits", logits.features()));
  emit(op_that(&NodeRules::starts_backward),
       {{"logits", node_->output()}, {"targets", targets}, {"dout", dout}}, {{"dlogits", share}});
}

void Differentiator::differentiate(const Node& node) {
  // Summing the shares still belongs to the layer that gave the last of them.
  incoming_ = total_gradient(node.output());
  factor_ = factors_.contains(node.output()) ? factors_.at(node.output()) : 1;
  node_ = &node;
  for (const Binding& input : node.inputs) {
    if (input.columns > 0) refuse("an op on some columns of a tensor");
    if (node.rules().is_sum) shares_[input.value].push_back(incoming_);
  }
  if (node.rules().differentiate != nullptr) {
    node.rules().differentiate(*this, node);
  } else if (!node.rules().is_sum) {
    refuse(fmt::format("the op {}", name_of(node.op)));
  }
  if (factor_ != 1) refuse("the factor after it");
}

BackwardGraph backward_of(const Graph& forward, const BackwardReach& reach) {
  Differentiator pass(forward);
  std::vector<const Node*> nodes;
  bool past_the_head = false;
  for (auto node = forward.nodes.rbegin(); node != forward.nodes.rend(); ++node) {
    past_the_head |= node->layer != kNoLayer;
    if (node->layer == kNoLayer && !(past_the_head ? reach.lookup : reach.head)) continue;
    nodes.push_back(&*node);
    for (const Binding& input : node->inputs) ++pass.readers_[input.value];
  }
  if (reach.loss) pass.differentiate_loss();
  for (const Node* node : nodes) pass.differentiate(*node);
  while (!pass.shares_.empty()) pass.total_gradient(pass.shares_.begin()->first);
  return std::move(pass.result_);
}

}  // namespace plumbline
