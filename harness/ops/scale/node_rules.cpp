#include "harness/graph/sharding.h"

namespace plumbline {
namespace {

bool split_scale(SplitBlock& block, const Node& node, const Split& wanted) {
  const bool uniform = !node.has_input("weight") || block.features(node.input("weight")) == 1;
  return block.split(node, {"x"}, wanted) && (uniform || block.split(node, {"weight"}, wanted));
}

}  // namespace

const NodeRules& scale_node_rules() {
  static constexpr NodeRules kRules{.wide_input = WideInput::passed_on,
                                    .split_output = split_scale};
  return kRules;
}

}  // namespace plumbline
