#include "harness/trial/selftest/true_causes.h"

#include <fmt/format.h>

#include <map>
#include <string>

#include "harness/judge/diagnosis/candidate.h"

namespace plumbline {
namespace {

// For each op's bugs, the causes that describe what the kernel computes. Any other is false, and a
// bug that is not listed has no true one. "rounding" stands for a rounding point that it does not
// declare, and "truncation" for that of the output.
using CausesByBug = std::map<std::string_view, std::string_view>;

const std::map<std::string_view, CausesByBug>& true_causes() {
  static const std::map<std::string_view, CausesByBug> kCauses = {
      {"any", {{"output truncated, not rounded", "truncation"}}},
      {"attention",
       {{"last key dropped", "causal_mask kv_cache_stale key_range"},
        {"one future key visible", "causal_mask key_range"},
        // With a window, that can leave no query a key.
        {"causal mask aligned top-left", "causal_mask key_range output_factor"},
        {"window of W + 1 keys", "sliding_window key_range"},
        {"window of W - 1 keys", "sliding_window key_range"},
        {"a chunk evicts ring keys that it needs", "key_range"},
        {"left padding ignored", "padding_ignored key_range"},
        {"mask ignored", "mask_ignored"},
        {"sinks ignored", "sinks_ignored"},
        {"KV heads tiled, not repeated", "gqa_head_map"},
        {"KV head count taken for the group size", "gqa_head_map"},
        {"P.V accumulated in 16 bits", "rounding"},
        {"soft-cap dropped", "softcap_ignored"},
        {"scale 1% off", "attention_scale"},
        {"scale from the wrong key (168 for 128)", "attention_scale"},
        // These two leave zeros where every score is very low.
        {"running maximum starts at 0", "output_factor head_factor"},
        {"q.k overflows fp16 before scaling", "output_factor head_factor"},
        {"log-sum-exp in base 2", "lse_base"},
        {"32-bit offset wraps", "wrong_input"}}},
      {"cached_attention",
       {{"pages taken to lie in order", "page_table"},
        {"the first sequence's pages for all", "page_table"},
        {"the first block's scale for the row", "cache_scales"},
        {"int8 read as unsigned", "decoding_table"},
        {"fp8 read as e4m3fnuz", "decoding_table"},
        {"K's scales for V", "cache_scales"},
        {"q_lens ignored", "padding_ignored"},
        {"the last page read to its end", "padding_ignored key_range"}}},
      {"cache_append",
       {{"codes truncated, not rounded", "truncation"},
        {"scale over 128, not 127", "output_factor head_factor row_factor"}}},
      {"hadamard",
       {{"scaled by the order, not its root", "output_factor"},
        {"butterflies in 16 bits", "rounding"}}},
      {"rope",
       {{"adjacent channels paired", "rope_interleaved"},
        {"angles in 16 bits", "rope_low_precision"},
        {"frequencies in 16 bits", "rope_low_precision"},
        {"positions off by one", "rope_position_offset"},
        {"llama3 scaling ignored", "rope_scaling_ignored"},
        {"llama3 factor fixed at 32", "rope_scaling_factor"},
        {"YaRN ramp ends rounded the wrong way", "rope_yarn_truncate"},
        {"YaRN amplitude dropped", "rope_scaling_ignored output_factor"},
        {"theta of the other layer type", "rope_theta"}}},
      {"rmsnorm",
       {{"eps hard-coded as 1e-5", "norm_eps"},
        {"eps hard-coded as 1e-6", "norm_eps"},
        {"eps outside the root", "ops_swapped row_factor"},
        {"squares in fp16", "rounding row_factor output_factor"},
        {"sum of squares in 16 bits", "rounding row_factor output_factor"},
        {"mean over N - 1", "norm_divisor output_factor row_factor"},
        {"weight offset ignored", "norm_weight_offset"},
        {"all zeros", "output_factor term_factor"}}},
      {"linear",
       {{"bias dropped", "bias_dropped"},
        {"last term dropped", "sum_cut_short"},
        {"accumulated in 16 bits", "rounding"},
        {"TF32, undeclared", "rounding"}}},
      {"scale",
       {{"soft-cap ignored", "softcap_ignored"},
        {"first weight for all", "channel_factor"},
        {"factor in bf16, undeclared", "scale_factor output_factor rounding"}}},
      {"gated_activation",
       {{"gate and up swapped", "gate_up_swapped"}, {"GELU by tanh, not erf", "activation"}}},
      {"all_reduce",
       {{"all-reduce dropped", "all_reduce_dropped"},
        {"last of an odd number of ranks left out", "rank_missing"},
        {"mean, not sum", "all_reduce_averaged"},
        {"running sum in 16 bits, undeclared", "rounding"}}},
      {"top_k", {{"ranked in 16 bits", "router_low_precision"}}},
      {"route_weights",
       {{"never renormalised", "router_renormalisation"},
        {"top-k always before the softmax", "router_renormalisation"},
        {"experts' scales dropped", "expert_scale_dropped"}}},
      {"experts",
       {{"gate and up not de-interleaved", "gate_up_interleaving"},
        {"clamp ignored", "clamp_ignored"},
        {"alpha ignored", "activation"},
        {"down bias dropped", "bias_dropped"},
        {"down bias added after the weight", "term_unweighted"},
        {"MXFP4 high half first", "mxfp4_nibble_order"},
        {"tokens past an expert's capacity dropped", "expert_dropped row_factor"}}},
      {"attention_backward",
       {{"each query head overwrites its group's dK and dV", "gqa_group_sum"},
        {"a group's dK and dV averaged", "gqa_group_sum gradient_scale"},
        {"the softmax's term dO.O dropped", "softmax_term_dropped"},
        {"dK without the scale", "attention_scale"},
        {"causal mask aligned top-left", "causal_mask output_factor"},
        {"log-sum-exp kept in 16 bits", "rounding row_factor"},
        {"log-sum-exp taken to be in base 2", "lse_base"},
        {"dK and dV accumulated in 16 bits", "rounding"},
        {"window of W + 1 keys", "sliding_window"},
        {"left padding ignored", "padding_ignored"},
        {"scale 1% off", "attention_scale"}}},
      {"rope_backward",
       {{"turned the same way as the forward pass", "rope_reversed"},
        {"not turned at all", "rope_skipped"},
        {"adjacent channels paired", "rope_interleaved"},
        {"divided by YaRN's amplitude", "gradient_scale output_factor"}}},
      {"rmsnorm_backward",
       {{"the root mean square taken for a constant", "norm_term_dropped"},
        {"dweight accumulated in 16 bits", "rounding"},
        {"dweight without the last row", "sum_cut_short"},
        {"eps hard-coded as 1e-6", "norm_eps"},
        {"weight offset ignored", "norm_weight_offset"},
        {"the residual's gradient dropped", "residual_dropped"}}},
  };
  return kCauses;
}

std::string claim_of(const Finding& finding) {
  const auto says = [&](std::string_view text) {
    return finding.reason.find(text) != std::string::npos;
  };
  if (!finding.causes.empty()) return finding.causes[0];
  if (says(fmt::format("{}: {}", kRoundedMore, kTruncated))) return "truncation";
  return says(kRoundedMore) ? "rounding" : "";
}

}  // namespace

CauseTruth truth_of(const Finding& finding, std::string_view op, std::string_view bug) {
  const std::string claim = claim_of(finding);
  // That one is seen, not inferred.
  if (claim.empty() || claim == "non_finite") return CauseTruth::none_claimed;
  for (const auto& [listed_op, bugs] : true_causes()) {
    if ((listed_op == op || listed_op == "any") && bugs.contains(bug) &&
        fmt::format(" {} ", bugs.at(bug)).find(" " + claim + " ") != std::string::npos)
      return CauseTruth::true_cause;
  }
  return CauseTruth::false_cause;
}

}  // namespace plumbline
