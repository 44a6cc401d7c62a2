#pragma once

#include <cstdint>
#include <functional>
#include <map>
#include <optional>
#include <span>
#include <vector>

#include "harness/base/random.h"
#include "harness/graph/sharding.h"
#include "harness/graph/weights.h"
#include "harness/judge/diagnosis/suspect.h"
#include "harness/verify/timeline.h"
#include "reference/expected.h"

namespace plumbline {

// An activation over a timeline, [rows, features]. Member 0 is the fp64 value; the others are
// emulations of an honest engine, with noise at every rounding point since the last known tensor.
// A known tensor has one member.
struct Ensemble {
  std::vector<TensorView> members;
  // Only for a known tensor that is not quite what the engine read, being stored coarsely or
  // rebuilt.
  TensorView variance;
  TensorView rounded;  // a rebuilt sum, as an engine that rounds it would have it
  HostTensors storage;

  const TensorView& member(size_t index) const {
    return members[std::min(index, members.size() - 1)];
  }
  bool is_emulated() const { return members.size() > 1 && !variance; }
  // As gather_rows() takes them.
  Ensemble rows(std::span<const int64_t> indices) const;
};

using Ensembles = std::map<ValueId, Ensemble>;

// Rows that one call of the reference computes.
struct Piece {
  std::optional<size_t> step;  // unset for an op over all steps
  reference::Indices rows;     // of the timeline
  reference::Indices tokens;   // the same, as the op numbers them
};

// A fitted rounding cannot be reproduced on values that are only emulated.
inline Rounding as_noise(Rounding rounding) {
  return has_any(rounding, kFittedRounding) ? rounding | Rounding::requantising_noise : rounding;
}

struct WalkSettings {
  DType dtype = DType::f32;
  Rounding rounding = Rounding::none;
  size_t emulations = 4;
  // The cache's slots before the first step, [B, past, Hkv, D], for a graph of one layer.
  TensorView past_keys, past_values;
  std::map<ValueId, TensorView> past_states;  // the same for its recurrent nodes, by their outputs
  RankStarts rank_starts;                     // of an engine that is split among ranks
  // If the kernels change from step to step: `rounding` for each.
  std::vector<Rounding> step_rounding;
  // Walks with other numbers draw other noise.
  uint64_t run = 0;
  Widening widening = Widening::never;  // a back end needs its weights in the dtype
  // See routing.h.
  bool forces_turns = true;
  // What is known of the timeline's given values, where an earlier stage has made them.
  const Ensembles* inherited = nullptr;

  Rounding rounding_in(size_t step) const {
    return step_rounding.empty() ? rounding : step_rounding[step];
  }
  // A row's noise depends on nothing else, so neither does a step's verdict on later steps.
  Random noise(ValueId id, size_t member, int64_t row) const {
    return Random(Random(Random(run << 32 | member).bits() + id).bits() + row);
  }
};

// Sees each member of a node's output on a piece's rows, as [rows, features].
using PieceVisitor = std::function<void(const Piece&, const std::vector<reference::Matrix>&)>;

struct StepMutation {
  size_t step = 0;  // the first that it applies to
  Mutation apply;
};

class BoundNode;

// Runs a graph in fp64 a node at a time, holding only the live activations and one node's weights.
class ReferenceWalk {
 public:
  ReferenceWalk(const Graph& graph, const Timeline& timeline, WeightSource weights,
                const WalkSettings& settings);

  const Graph& graph() const { return graph_; }
  const Timeline& timeline() const { return timeline_; }
  const WalkSettings& settings() const { return settings_; }
  const WeightSource& weights() const { return weights_; }
  // Empty unless the node ends a block that is split among ranks.
  reference::Indices rank_starts(const Node& node) const;

  DType dtype_of(ValueId id) const { return graph_.values[id].dtype.value_or(settings_.dtype); }
  bool holds(ValueId id) const { return values_.contains(id); }
  const Ensemble& value(ValueId id) const { return values_.at(id); }
  void set(ValueId id, Ensemble value) { values_[id] = std::move(value); }
  // One of the timeline's given values.
  Ensemble given(ValueId id) const;
  // The last of the node's inputs that is a rebuilt sum, if any is.
  std::optional<ValueId> rebuilt_input(const Node& node) const;
  // Frees what no later node reads.
  void finish_node(size_t index);
  bool is_read_later(ValueId id, size_t index) const { return last_use_[id] > index; }

  // Zeros, in fp64, for every member.
  Ensemble blank(ValueId id) const;

  // Each member of the output on the piece's rows, as [rows, features]. `mutation` applies to
  // member 0.
  std::vector<reference::Matrix> compute(const BoundNode& node, const Piece& piece,
                                         const Mutation& mutation = {});
  // Computes these rows of the node's output, and keeps them if a later node reads them.
  void advance(size_t index, const reference::Indices& rows, const PieceVisitor& visit = {},
               const StepMutation& mutation = {});
  // A copy that shares the activations so far, and computes member 0 alone from here on.
  ReferenceWalk without_emulations() const;

  // The rows of each value that `rows` of the last node's output depend on.
  std::map<ValueId, reference::Indices> needed_rows(std::span<const size_t> nodes,
                                                    const reference::Indices& rows) const;

 private:
  const Graph& graph_;
  const Timeline& timeline_;
  WeightSource weights_;
  WalkSettings settings_;
  std::vector<size_t> last_use_;
  std::map<ValueId, Ensemble> values_;
};

// A node with its weights loaded and, if it reads earlier keys, those and the values gathered as a
// cache. A recurrent node's state is carried from step to step, so its ops hold only until the same
// member's is asked for in another step.
class BoundNode {
 public:
  BoundNode(const ReferenceWalk& walk, const Node& node);

  const Node& node() const { return node_; }

  // The outputs have a shape but no data. An op that reads earlier keys needs a step.
  Op op(size_t member, std::optional<size_t> step) const;
  // The same over each input's `variance` view; nothing if no input has one.
  std::optional<Op> variance_op(std::optional<size_t> step) const;

  // The reference's output on the piece, given the inputs' variances. Fills in the request's
  // tokens. With `rounded`, it is over the `rounded` inputs.
  reference::Expected evaluate(const Piece& piece, reference::Request request,
                               bool rounded = false) const;

  // Splits ascending rows into pieces of bounded size.
  std::vector<Piece> pieces(const reference::Indices& rows, bool by_step = false) const;

 private:
  using Choice = std::function<TensorView(const Ensemble&)>;
  Op bind_choice(const Choice& choice, std::optional<size_t> step) const;
  const Ensemble& input(ValueId id) const;
  Ensemble without_leading_pads(const Ensemble& value) const;

  // What a recurrent node holds before a step.
  struct Carried {
    size_t step = 0;
    TensorView state, variance;
    HostTensors storage;
  };
  const Carried& carried_to(size_t member, size_t step) const;
  Op with_state(Op op, size_t member, std::optional<size_t> step, TensorView Carried::*part) const;

  Ensemble gather_cache(const Binding& input, const TensorView& past, size_t part) const;
  void make_masks(const Sight& sight);

  const ReferenceWalk& walk_;
  const Node& node_;
  HostTensors storage_;
  std::map<ValueId, TensorView> weights_;
  std::map<std::pair<ValueId, size_t>, TensorView> step_constants_;
  Ensemble keys_, values_;
  std::vector<TensorView> masks_;  // by step; absent where its sight needs none
  std::map<ValueId, TensorView> token_inputs_;
  std::map<ValueId, Ensemble> unpadded_;
  mutable std::vector<Carried> carried_;  // by member
};

}  // namespace plumbline
