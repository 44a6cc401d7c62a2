#pragma once

#include "harness/backends/backend.h"
#include "harness/graph/state.h"

namespace plumbline {

struct StepShape {
  DType dtype = DType::f32;
  int64_t tokens = 1;  // of each sequence
  bool fuse = true;
  // If set, no weights are copied into one, and a node that can be split reads about this much at
  // most.
  int64_t most_weight_bytes = 0;
};

// A graph as a back end will run it: its nodes read and update the state, and what the back
// end supports in one kernel is fused. Values keep their ids.
class LoweredGraph {
 public:
  LoweredGraph(Graph logical, const Backend& backend, const State& state, const StepShape& shape);

  const Graph& graph() const { return graph_; }
  const StepShape& shape() const { return shape_; }
  // The view of a value, with data only if it is the state's.
  TensorView layout(ValueId id) const;
  Op layout(const Node& node) const;
  // "model.layers.0.self_attn.q_proj+k_proj+v_proj"
  const std::string& name(const Node& node) const { return graph_.output_of(node).name; }

  // The first node that the back end refuses, and why.
  std::optional<std::string> refusal() const;

  // For an op's `fuse`, which may add values. Puts one node in place of several, unless the back
  // end refuses it.
  Graph& graph() { return graph_; }
  bool replace(size_t first, size_t count, const Node& fused);
  // Puts nodes that each take a run of `total` in place of one. `narrow` makes a copy take its run.
  void split(size_t index, int64_t total, int64_t run,
             const std::function<void(Node&, int64_t first, int64_t count)>& narrow);

 private:
  Graph graph_;
  const Backend& backend_;
  StepShape shape_;
  int64_t batch_;
  size_t next_ = 0;  // the next node that may fuse
};

// The shape with rings for steps of up to `longest_step` tokens or, if the back end refuses them,
// as it is. State::description() says which it became.
StateShape with_rings(StateShape shape, int64_t longest_step, const Graph& graph,
                      const Backend& backend, DType dtype);

}  // namespace plumbline
