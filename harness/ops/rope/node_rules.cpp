#include "harness/graph/backward.h"
#include "harness/graph/lowering.h"
#include "harness/verify/rewirings.h"

namespace plumbline {
namespace {

// The RoPE of q, that of k, and the append to the cache.
void fuse_rope_with_append(LoweredGraph& lowered, size_t first) {
  constexpr size_t kPlainAppendOperands = 5;  // RoPE takes no page table and no scales
  const std::vector<Node>& nodes = lowered.graph().nodes;
  if (first + 2 >= nodes.size()) return;
  Node fused = nodes[first];
  const Node& keys = nodes[first + 1];
  const Node& append = nodes[first + 2];
  if (!keys.is<RopeParams>() || !append.is<CacheAppendParams>() ||
      append.inputs.size() + append.outputs.size() > kPlainAppendOperands ||
      append.input("k").value != keys.output() ||
      keys.input("inv_freq").value != fused.input("inv_freq").value) {
    return;
  }
  fused.inputs.insert(fused.inputs.end(),
                      {keys.input("q").as("k"), append.input("v"), append.input("cache_offsets")});
  fused.outputs.insert(fused.outputs.end(), append.outputs.begin(), append.outputs.end());
  lowered.replace(first, 3, fused);
}

void differentiate_rope(Differentiator& pass, const Node& node) {
  const auto& op = std::get<RopeParams>(node.op);
  pass.emit(RopeBackwardParams{.amplitude = op.amplitude, .interleaved = op.interleaved},
            {pass.incoming("dq_out"), pass.saved("positions"), pass.saved("inv_freq")},
            {pass.gradient("dq", "q")});
}

void propose_other_frequencies(Neighbourhood& around, const Node& node) {
  const Graph& graph = around.walk().graph();
  const ValueId own = node.input("inv_freq").value;
  std::set<ValueId> seen = {own};
  for (const Node& other : graph.nodes) {
    if (!other.is<RopeParams>()) continue;
    const ValueId id = other.input("inv_freq").value;
    if (!seen.insert(id).second || graph.values[id].shape != graph.values[own].shape) continue;
    // Where one setting differs, the cause that names it says more.
    const Cause cause{"wrong_weight", "the RoPE settings of layer " + std::to_string(other.layer)};
    around.propose(cause, Claim::doubtful, [&around, &other, id](Edit& edit) {
      around.load_weight(edit, "inv_freq", id);
      std::get<RopeParams>(edit.op).amplitude = std::get<RopeParams>(other.op).amplitude;
    });
  }
}

}  // namespace

const NodeRules& rope_node_rules() {
  static constexpr NodeRules kRules{.encodes_positions = true,
                                    .fuse = fuse_rope_with_append,
                                    .differentiate = differentiate_rope,
                                    .split_as_output = {"q"},
                                    .propose_settings = propose_other_frequencies};
  return kRules;
}

}  // namespace plumbline
