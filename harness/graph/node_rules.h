#pragma once

#include <array>
#include <cstdint>
#include <string_view>

#include "harness/cases/op_module.h"
#include "kernels/api/rounding.h"

namespace plumbline {

class Differentiator;
class LoweredGraph;
class Neighbourhood;
struct Node;
struct Split;
struct SplitBlock;

// What an op does with a residual stream that is fp32 in a 16-bit model.
enum class WideInput : uint8_t { refused, read, passed_on };

// What the graph's passes and the walk of a dump need to know of an op. The defaults suit one that
// treats each token alone. A trait that names operands requires them to have those names.
struct NodeRules {
  bool is_sum = false;             // out = a + b
  bool is_exact = false;           // its inputs tell what an engine had in its output
  bool is_projection = false;      // x times a matrix
  bool gates = false;              // combines two projections of one input, channel by channel
  bool encodes_positions = false;  // in queries and in keys, nearly always with the same settings
  WideInput wide_input = WideInput::refused;

  // Of an op that makes discrete choices: the input that scores the options, and what those are.
  std::string_view scores, options;
  // Of one that follows them: the input that lists them, and whether the output is in their order.
  std::string_view choices;
  bool is_ordered_by_choices = false;

  std::string_view row_indices;  // the input that lists the rows of its weights that it reads
  // Sums `parts` into `out` across the ranks; and how MPI or NCCL rounds in its place.
  bool communicates = false;
  Rounding library_rounding = Rounding::none;

  // Of one that reads earlier keys. Its q, k and v are [B, T, H, D], and `kv_starts` or `mask`
  // hides the padding.
  bool (*is_causal)(const Op&) = [](const Op&) { return true; };

  // Offers the back end one node in place of the one at this index and its neighbours, or several.
  void (*fuse)(LoweredGraph&, size_t index) = nullptr;

  // Emits the node's backward nodes.
  void (*differentiate)(Differentiator&, const Node&) = nullptr;
  bool starts_backward = false;  // from `logits`, `targets` and `dout` to `dlogits`
  // Of a backward op: an input that the forward pass saves and no dump has, and what fills it in.
  std::string_view saved_input;
  void (*fill_saved_input)(Problem&) = nullptr;

  // Each returns whether the ranks can share the node so; see sharding.h. `ends_block` sums over
  // the ranks' channels, `deal_output` chooses them, and `split_output` computes only those.
  bool (*ends_block)(SplitBlock&, const Node&) = nullptr;
  bool (*deal_output)(SplitBlock&, const Node&) = nullptr;
  bool (*split_output)(SplitBlock&, const Node&, const Split& wanted) = nullptr;
  std::array<std::string_view, 2> split_as_output;  // the inputs, where that needs no function
  std::string_view output_bias;  // at a block's end, where one rank alone adds it

  // For comparing two checkpoints of a model. The scalars that say only how weights are stored; the
  // one that is added to every weight; where an operand keeps each channel, if not in order; and
  // the settings that a constant was made from.
  std::string_view storage_scalars, weight_offset;
  std::vector<int64_t> (*stored_channels)(const Op&, std::string_view operand) = nullptr;
  std::string (*describe_origin)(const Node&) = nullptr;

  // Each proposes wrong variants of a dump's node: with settings from elsewhere in the graph, which
  // the nodes like it may share, or with other tensors as its inputs.
  void (*propose_settings)(Neighbourhood&, const Node&) = nullptr;
  void (*propose_inputs)(Neighbourhood&, const Node&) = nullptr;
};

const NodeRules& rules_of(const Op& op);
// The op that has a trait, for a pass that adds a node.
Op op_that(bool NodeRules::*trait);

}  // namespace plumbline
