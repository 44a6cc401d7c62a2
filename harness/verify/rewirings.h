#pragma once

#include <cstddef>
#include <span>
#include <vector>

#include "harness/verify/recording.h"

namespace plumbline {

// The node's output, if the dump has it in every step up to `last_step`.
std::optional<Ensemble> recorded_input(const Dump& dump, const ReferenceWalk& walk,
                                       const Node& node, size_t last_step);

// The node, with another value as this input.
Node reading(Node node, std::string_view operand, ValueId value);

// The wrong variants of a node that the graph around it suggests: other weights, another input, or
// a neighbour in its place.
class Neighbourhood {
 public:
  // `walk` holds the nodes' inputs; the dump adds what it has of the steps up to `last_step`.
  Neighbourhood(const Dump& dump, const ReferenceWalk& walk, size_t last_step);

  // Of a node whose output is recorded. They last as long as this object does.
  std::vector<Rewiring> of_recorded(size_t index);
  // Of nodes in a span that are all wrong in the same way. Fewer, since each costs a pass.
  std::vector<Rewiring> of_unrecorded(std::span<const size_t> indices);

  // For an op's own proposals.
  void propose(const Cause& cause, Claim claim, Mutation mutation) {
    found_.push_back({cause, claim, std::move(mutation)});
  }
  const ReferenceWalk& walk() const { return walk_; }
  // Whether the value is now in the walk, from the dump or as a sum of what is.
  bool hold(ValueId id);
  void load_weight(Edit& edit, std::string_view input, ValueId id) const;
  // Makes the edit's op that of another node.
  Mutation becoming(const Node& node) const;

 private:
  void other_layers(std::span<const size_t> indices, size_t most);
  void other_weights(const Node& node, size_t most);
  void other_inputs(size_t index);
  void swaps_with_earlier(std::span<const size_t> indices);
  void swaps_with_later(size_t index);
  bool hold_inputs(const Node& node, ValueId except);
  const std::string& name(ValueId id) const { return graph_.values[id].name; }

  const Dump& dump_;
  const Graph& graph_;
  ReferenceWalk walk_;
  size_t last_step_;
  std::vector<Rewiring> found_;
};

}  // namespace plumbline
