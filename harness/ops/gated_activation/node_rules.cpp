#include "harness/graph/backward.h"
#include "harness/graph/sharding.h"

namespace plumbline {
namespace {

void differentiate_gate(Differentiator& pass, const Node& node) {
  pass.emit(GatedActivationBackwardParams{.activation =
                                              std::get<GatedActivationParams>(node.op).activation},
            {pass.saved("gate"), pass.saved("up"), pass.incoming("dout")},
            {pass.gradient("dgate", "gate"), pass.gradient("dup", "up")});
}

bool deal_gated_channels(SplitBlock& block, const Node& node) {
  const int64_t channels = block.features(node.outputs[0]);
  block.summed = dealt_channels(channels, block.ranks);
  return channels >= block.ranks;
}

}  // namespace

const NodeRules& gated_activation_node_rules() {
  static constexpr NodeRules kRules{.gates = true,
                                    .differentiate = differentiate_gate,
                                    .deal_output = deal_gated_channels,
                                    .split_as_output = {"gate", "up"}};
  return kRules;
}

}  // namespace plumbline
