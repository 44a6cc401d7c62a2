#pragma once

#include <map>
#include <string>
#include <utility>
#include <vector>

#include "harness/graph/graph.h"

namespace plumbline {

// What a backward pass takes in besides the layers. It starts from the gradient of each token's
// loss, or else of the last of its nodes.
struct BackwardReach {
  bool lookup = false, head = false, loss = false;
};

struct BackwardGraph {
  // The forward graph's values keep their ids, and the backward nodes read them. A node may also
  // read a value that its forward node is taken to have saved.
  Graph graph;
  // By gradient: "NAME.grad" for each recordable forward value that it is the gradient of. A sum
  // hands its gradient to both terms, so there may be several. A share of a gradient has none.
  std::map<ValueId, std::vector<std::string>> names;
};

// Builds it a node at a time, from the last. The public part is for an op's `differentiate`.
class Differentiator {
 public:
  const Binding& saved(std::string_view input) const { return node_->input(input); }
  // The gradient of the node's output, as this operand.
  Binding incoming(std::string_view operand) const;
  // The output `operand`, which is this node's share of the gradient of one of its inputs.
  Binding gradient(std::string_view operand, std::string_view input);
  // A value that no dump has, named after the node's output.
  ValueId add_unrecorded(std::string_view suffix, int64_t features,
                         std::optional<DType> dtype = {});
  // For a node that only multiplies a tensor which no dump has: leaves the factor to the node that
  // made the tensor, which must take it.
  void defer_factor(std::string_view input, float factor);
  float take_factor() { return std::exchange(factor_, 1); }
  const Value& value_of(std::string_view input) const {
    return forward_.values[saved(input).value];
  }
  void emit(const Op& op, std::vector<Binding> inputs, std::vector<Binding> outputs);
  [[noreturn]] void refuse(const std::string& what) const;

 private:
  friend BackwardGraph backward_of(const Graph& forward, const BackwardReach& reach);
  explicit Differentiator(const Graph& forward) : forward_(forward), result_{{forward.values}} {}

  void differentiate_loss();
  void differentiate(const Node& node);
  ValueId total_gradient(ValueId id);
  void name_gradient(ValueId gradient, const Value& of);

  const Graph& forward_;
  BackwardGraph result_;
  std::map<ValueId, std::vector<ValueId>> shares_;  // of each forward value's gradient, so far
  std::map<ValueId, int> readers_;                  // among the nodes in reach
  std::map<ValueId, float> factors_;                // that were deferred

  // The node being differentiated, and the gradient of its output.
  const Node* node_ = nullptr;
  ValueId incoming_ = 0;
  float factor_ = 1;
};

// Throws InputError, naming the first node that has no gradient rule.
BackwardGraph backward_of(const Graph& forward, const BackwardReach& reach = {});

}  // namespace plumbline
