#include "harness/graph/sharding.h"

namespace plumbline {
namespace {

// A block in one op. Every rank has some inner channels of every expert.
bool ends_block_of_experts(SplitBlock& block, const Node& node) {
  const auto layout = [&](ValueId id) { return block.graph.values[id].layout(1, DType::f32); };
  const auto op = std::get<ExpertsParams>(bind(node, 1, layout));
  if (op.down.shape[2] < block.ranks) return false;
  const Runs units = dealt_channels(op.down.shape[2], block.ranks);
  block.summed = scaled(units, op.format().block_values);
  const Split rows = op.interleaved ? Split{1, scaled(block.summed, 2)} : Split{1, block.summed, 2};
  return block.split(node, {"gate_up", "gate_up_scales", "gate_up_bias"}, rows) &&
         block.split(node, {"down", "down_scales"}, {2, units});
}

}  // namespace

const NodeRules& experts_node_rules() {
  static constexpr NodeRules kRules{
      .choices = "choices", .ends_block = ends_block_of_experts, .output_bias = "down_bias"};
  return kRules;
}

}  // namespace plumbline
