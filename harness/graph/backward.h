#pragma once

#include <map>
#include <string>
#include <vector>

#include "harness/graph/graph.h"

namespace plumbline {

// The backward pass of a forward graph's decoder layers, from the gradient of the last layer's
// output to those of the first layer's input and of every weight in between.
struct BackwardGraph {
  // The forward graph's values keep their ids, and the backward nodes read them. Each attention
  // node also reads a log-sum-exp that its forward node is taken to have saved.
  Graph graph;
  // By gradient: "NAME.grad" for each recordable forward value that it is the gradient of. A sum
  // hands its gradient to both terms, so there may be several. A share of a gradient has none.
  std::map<ValueId, std::vector<std::string>> names;
};

// Throws InputError, naming the first node that has no gradient rule.
BackwardGraph backward_of_layers(const Graph& forward);

}  // namespace plumbline
