#pragma once

#include <vector>

#include "harness/graph/sharding.h"
#include "harness/ranks/ranks.h"
#include "harness/verify/node_verdict.h"
#include "harness/verify/verify.h"

namespace plumbline {

// The back ends' side of a verification, when they are split among ranks. Rank 0 alone walks the
// model in fp64, and has the others run their share of each node beside it.
class RankedVerify {
 public:
  // The job's back ends come from across_ranks. Throws InputError if the model cannot be split.
  RankedVerify(Ranks& ranks, const VerifyJob& job);

  // On rank 0 the verdict; on the others nothing, once rank 0 has finished with them.
  std::optional<VerifyResult> run();

  const Graph& graph() const { return graph_; }  // this rank's
  const RankStarts& rank_starts() const { return sharding_.rank_starts(); }

  // As run_node does, with the ranks' slices put together. Where ranks that hold the same channels
  // disagree, it takes the one that is furthest off.
  BackendOutput run_node(const ReferenceWalk& inputs, const BoundNode& node,
                         const std::vector<size_t>& steps, Backend& backend);
  // Runs `mine` while the other ranks run the whole model.
  void run_model(const Backend& backend, const std::function<void()>& mine);

 private:
  size_t place_of(const Backend& backend) const;
  // `inputs` and `steps` are rank 0's. Returns this rank's slice of the node's output.
  BackendOutput run_share(Backend& backend, const Node& whole, const ReferenceWalk* inputs,
                          std::vector<size_t> steps);
  // On rank 0: the whole output, and then one for each rank whose bits differ from it.
  std::vector<BackendOutput> collect(const BackendOutput& mine, ValueId id);

  Ranks& ranks_;
  VerifyJob job_;
  Timeline timeline_;
  Sharding sharding_;
  Graph graph_;
  // Each sets the other ranks going, given the places of a back end and of a node.
  std::function<void(size_t)> start_model_;
  std::function<void(size_t, size_t)> start_node_;
};

}  // namespace plumbline
