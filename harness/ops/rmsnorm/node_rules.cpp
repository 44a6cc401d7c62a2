#include "harness/graph/backward.h"
#include "harness/graph/lowering.h"
#include "harness/graph/sharding.h"

namespace plumbline {
namespace {

void fuse_rmsnorm_with_sum(LoweredGraph& lowered, size_t index) {
  if (index == 0) return;
  const Node& sum = lowered.graph().nodes[index - 1];
  Node fused = lowered.graph().nodes[index];
  if (!sum.rules().is_sum || fused.input("x").value != sum.output() || fused.input("x").heads > 0)
    return;
  fused.inputs = {sum.input("b").as("x"), sum.input("a").as("residual"), fused.input("weight")};
  fused.outputs.push_back({"sum", sum.output()});
  lowered.replace(index - 1, 2, fused);
}

void differentiate_rmsnorm(Differentiator& pass, const Node& node) {
  const auto& op = std::get<RmsNormParams>(node.op);
  pass.emit(RmsNormBackwardParams{.eps = op.eps, .weight_offset = op.weight_offset},
            {pass.saved("x"), pass.saved("weight"), pass.incoming("dout")},
            {pass.gradient("dx", "x"), pass.gradient("dweight", "weight")});
}

bool split_rmsnorm_by_heads(SplitBlock& block, const Node& node, const Split& wanted) {
  return node.input("x").heads > 0 && block.split(node, {"x", "residual"}, wanted);
}

}  // namespace

const NodeRules& rmsnorm_node_rules() {
  static constexpr NodeRules kRules{.wide_input = WideInput::read,
                                    .fuse = fuse_rmsnorm_with_sum,
                                    .differentiate = differentiate_rmsnorm,
                                    .split_output = split_rmsnorm_by_heads};
  return kRules;
}

}  // namespace plumbline
