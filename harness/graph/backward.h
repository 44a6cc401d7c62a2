#pragma once

#include <map>
#include <string>
#include <vector>

#include "harness/graph/graph.h"

namespace plumbline {

// The backward pass of a forward graph's decoder layers, from the gradient of the last layer's
// output to those of the first layer's input and of every weight in between.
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
  void emit(const Op& op, std::vector<Binding> inputs, std::vector<Binding> outputs);
  [[noreturn]] void refuse(const std::string& what) const;

 private:
  friend BackwardGraph backward_of_layers(const Graph& forward);
  explicit Differentiator(const Graph& forward) : forward_(forward), result_{{forward.values}} {}

  void differentiate(const Node& node);
  ValueId total_gradient(ValueId id);
  void name_gradient(ValueId gradient, const Value& of);

  const Graph& forward_;
  BackwardGraph result_;
  std::map<ValueId, std::vector<ValueId>> shares_;  // of each forward value's gradient, so far

  // The node being differentiated, and the gradient of its output.
  const Node* node_ = nullptr;
  ValueId incoming_ = 0;
};

// Throws InputError, naming the first node that has no gradient rule.
BackwardGraph backward_of_layers(const Graph& forward);

}  // namespace plumbline
