#include "harness/graph/backward.h"

#include <fmt/format.h>

#include <algorithm>

#include "harness/base/input_error.h"

namespace plumbline {
namespace {

class Differentiator {
 public:
  explicit Differentiator(const Graph& forward) : forward_(forward) {
    result_.graph.values = forward.values;
  }

  BackwardGraph run() && {
    for (size_t index = forward_.nodes.size(); index-- > 0;) {
      const Node& node = forward_.nodes[index];
      if (node.layer == kNoLayer) continue;
      // Summing the shares still belongs to the layer that gave the last of them.
      incoming_ = total_gradient(node.output());
      node_ = &node;
      require_plain_operands();
      std::visit([&](const auto& params) { differentiate(params); }, node.op);
    }
    while (!shares_.empty()) total_gradient(shares_.begin()->first);
    return std::move(result_);
  }

 private:
  [[noreturn]] void refuse(const std::string& what) const {
    throw InputError(fmt::format("{} cannot be differentiated: there is no gradient rule for {}",
                                 forward_.values[node_->output()].name, what));
  }

  void require_plain_operands() const {
    for (const Binding& input : node_->inputs) {
      if (input.columns > 0) refuse("an op on some columns of a tensor");
    }
  }

  ValueId add_activation(std::string name, int64_t features) {
    return result_.graph.add({.name = std::move(name), .shape = {features}, .recordable = false});
  }

  void emit(Op op, std::vector<Binding> inputs, std::vector<Binding> outputs) {
    result_.graph.nodes.push_back({.op = op,
                                   .inputs = std::move(inputs),
                                   .outputs = std::move(outputs),
                                   .layer = node_->layer});
  }

  // Once every reader of the value has been differentiated. With no reader in a layer, its gradient
  // is an input of the backward pass.
  ValueId total_gradient(ValueId id) {
    const Value& value = forward_.values[id];
    const std::vector<ValueId> shares = std::move(shares_[id]);
    shares_.erase(id);
    ValueId total = shares.empty() ? add_activation("", value.features()) : shares[0];
    for (size_t i = 1; i < shares.size(); ++i) {
      const ValueId sum =
          add_activation(fmt::format("{}.grad.{}", value.name, i), value.features());
      emit(AddParams{}, {{"a", total}, {"b", shares[i]}}, {{"out", sum}});
      total = sum;
    }
    if (value.recordable) name_gradient(total, value);
    return total;
  }

  void name_gradient(ValueId gradient, const Value& of) {
    std::vector<std::string>& names = result_.names[gradient];
    names.push_back(of.name + ".grad");
    if (!of.alias.empty()) names.push_back(of.alias + ".grad");
    result_.graph.values[gradient].name = names[0];
    result_.graph.values[gradient].recordable = true;
  }

  static Binding rebound(Binding binding, std::string_view operand, ValueId value) {
    binding.operand = operand;
    binding.value = value;
    return binding;
  }

  const Binding& saved(std::string_view input) const { return node_->input(input); }
  Binding incoming(std::string_view operand) const {
    return rebound(node_->outputs[0], operand, incoming_);
  }

  // The output `operand`, which is this node's share of the gradient of one of its inputs.
  Binding gradient(std::string_view operand, std::string_view input) {
    const ValueId id = saved(input).value;
    const Value& value = forward_.values[id];
    if (value.kind == ValueKind::weight) {
      const ValueId own = result_.graph.add({.kind = ValueKind::weight, .shape = value.shape});
      name_gradient(own, value);
      return {operand, own};
    }
    if (value.kind != ValueKind::activation) refuse("a norm without a weight");
    const ValueId share = add_activation(
        fmt::format("{}.{}", forward_.values[node_->output()].name, operand), value.features());
    shares_[id].push_back(share);
    return rebound(saved(input), operand, share);
  }

  bool has_input(std::string_view operand) const {
    return std::ranges::count(node_->inputs, operand, &Binding::operand) > 0;
  }

  template <class Params>
  void differentiate(const Params&) {
    refuse(fmt::format("the op {}", Params::kName));
  }

  void differentiate(const AddParams&) {
    for (const Binding& term : node_->inputs) shares_[term.value].push_back(incoming_);
  }

  void differentiate(const LinearParams&) {
    std::vector outputs = {gradient("dx", "x"), gradient("dweight", "weight")};
    if (has_input("bias")) outputs.push_back(gradient("dbias", "bias"));
    emit(LinearBackwardParams{}, {saved("x"), saved("weight"), incoming("dout")}, outputs);
  }

  void differentiate(const RmsNormParams& op) {
    emit(RmsNormBackwardParams{.eps = op.eps, .weight_offset = op.weight_offset},
         {saved("x"), saved("weight"), incoming("dout")},
         {gradient("dx", "x"), gradient("dweight", "weight")});
  }

  void differentiate(const GatedActivationParams& op) {
    emit(GatedActivationBackwardParams{.activation = op.activation},
         {saved("gate"), saved("up"), incoming("dout")},
         {gradient("dgate", "gate"), gradient("dup", "up")});
  }

  void differentiate(const RopeParams& op) {
    emit(RopeBackwardParams{.amplitude = op.amplitude, .interleaved = op.interleaved},
         {incoming("dq_out"), saved("positions"), saved("inv_freq")}, {gradient("dq", "q")});
  }

  void differentiate(const AttentionParams& op) {
    if (has_input("sinks")) refuse("attention's sinks");
    if (node_->kv_layer) refuse("attention to another layer's keys");
    const ValueId lse =
        add_activation(forward_.values[node_->output()].name + ".lse", saved("q").heads);
    result_.graph.values[lse].dtype = DType::f32;
    emit(
        AttentionBackwardParams{
            .scale = op.scale, .softcap = op.softcap, .window = op.window, .causal = op.causal},
        {saved("q"),
         saved("k"),
         saved("v"),
         node_->outputs[0],
         {"lse", lse, 0, true},
         incoming("dout")},
        {gradient("dq", "q"), gradient("dk", "k"), gradient("dv", "v")});
  }

  const Graph& forward_;
  BackwardGraph result_;
  std::map<ValueId, std::vector<ValueId>> shares_;  // of each forward value's gradient, so far

  // The node being differentiated, and the gradient of its output.
  const Node* node_ = nullptr;
  ValueId incoming_ = 0;
};

}  // namespace

BackwardGraph backward_of_layers(const Graph& forward) { return Differentiator(forward).run(); }

}  // namespace plumbline
