#pragma once

#include <cstdint>
#include <map>
#include <optional>
#include <set>
#include <vector>

#include "harness/graph/graph.h"

// Tensor parallelism as a pass over a graph. A block runs from some projections of a whole
// activation, through ops that treat each head or channel alone, to a projection that sums over
// them. Each rank takes some of a block's heads or channels, and an all-reduce adds up the last
// projection's results. Every rank computes whatever lies outside the blocks.
namespace plumbline {

// For each value that ends a block: the first of each rank's channels, of those that it sums over.
using RankStarts = std::map<ValueId, std::vector<int64_t>>;

using Runs = std::vector<Slice::Run>;  // by rank

// The first ranks take one more unit each where the count does not divide.
Runs dealt(int64_t units, int64_t ranks);
Runs scaled(Runs runs, int64_t unit);
// Evenly if possible, as engines do; otherwise in units that keep rows aligned for the kernels.
Runs dealt_channels(int64_t channels, int64_t ranks);

// What each rank has of one axis of a value. Ranks that share a KV head have the same run.
struct Split {
  int axis = 0;
  Runs runs;
  int64_t copies = 1;  // the axis is this many equal parts, each split alike

  bool operator==(const Split&) const = default;
};

// Follows the data backwards from a node that could end a block, and finds what must be split.
struct SplitBlock {
  const Graph& graph;
  int64_t ranks = 1;
  Runs summed;  // the channels that the block's end sums over
  std::map<ValueId, Split> splits;
  std::set<const Binding*> readers;  // the inputs that expect a slice

  int64_t features(const Binding& input) const { return graph.values[input.value].features(); }
  // Splits those of the operands that the node has, and what makes them. Returns whether it could.
  bool split(const Node& node, std::initializer_list<std::string_view> operands,
             const Split& wanted);
};

class Sharding {
 public:
  // Blocks with fewer heads or channels than ranks stay whole. The model must outlive this.
  Sharding(const Graph& model, int ranks);

  // Values keep their ids, so a block's end names the all-reduce's output. Only rank 0 adds the
  // bias there. Throws InputError if there are more ranks than heads.
  Graph graph_of(int rank) const;
  const RankStarts& rank_starts() const { return rank_starts_; }

 private:
  const Graph& model_;
  int ranks_;
  std::map<ValueId, Split> splits_;
  RankStarts rank_starts_;
};

// Why the model cannot be split among this many ranks, if it cannot.
std::optional<std::string> sharding_refusal(const Graph& model, int ranks);

}  // namespace plumbline
