#pragma once

#include <cstdint>
#include <map>
#include <optional>
#include <vector>

#include "harness/graph/graph.h"

// Tensor parallelism as a pass over a graph. A block runs from some projections of a whole
// activation, through ops that treat each head or channel alone, to a projection that sums over
// them. Each rank takes some of a block's heads or channels, and an all-reduce adds up the last
// projection's results. Every rank computes whatever lies outside the blocks.
namespace plumbline {

// For each value that ends a block: the first of each rank's channels, of those that it sums over.
using RankStarts = std::map<ValueId, std::vector<int64_t>>;

class Sharding {
 public:
  // Blocks with fewer heads or channels than ranks stay whole. The model must outlive this.
  Sharding(const Graph& model, int ranks);

  // Values keep their ids, so a block's end names the all-reduce's output. Only rank 0 adds the
  // bias there. Throws InputError if there are more ranks than heads.
  Graph graph_of(int rank) const;
  const RankStarts& rank_starts() const { return rank_starts_; }

  // What each rank has of one axis of a value. Ranks that share a KV head have the same run.
  struct Split {
    int axis = 0;
    std::vector<Slice::Run> runs;  // by rank
    int64_t copies = 1;            // the axis is this many equal parts, each split alike

    bool operator==(const Split& other) const;
  };

 private:
  const Graph& model_;
  int ranks_;
  std::map<ValueId, Split> splits_;
  RankStarts rank_starts_;
};

// Why the model cannot be split among this many ranks, if it cannot.
std::optional<std::string> sharding_refusal(const Graph& model, int ranks);

}  // namespace plumbline
