#include "harness/graph/backward.h"
#include "harness/graph/lowering.h"
#include "harness/graph/sharding.h"
#include "harness/ops/rmsnorm/parts.h"

namespace plumbline {
namespace {

Op rmsnorm_layout(const Case& c) {
  const auto rows = [&](int64_t gap) {
    return c.has_variant("per_head")
               ? case_tensor(c, {c.number("tokens"), 3, c.number("hidden")}, gap)
               : case_rows(c, gap);
  };
  RmsNormParams op{.x = rows(16),
                   .out = rows(8),
                   .weight = TensorView::dense(nullptr, c.dtype(), {c.number("hidden")}),
                   // The probe's eps is one that nobody hard-codes.
                   .eps = c.text("input") == "tiny" ? 3e-6F : 1e-5F,
                   .weight_offset = c.has_variant("offset") ? 1.0F : 0.0F};
  if (c.has_variant("fused")) {
    op.residual = stream_tensor(c, rows(24));
    op.sum = stream_tensor(c, rows(32));
  } else {
    op.x = stream_tensor(c, op.x);
  }
  return op;
}

void fill_rmsnorm(const Case& c, const RmsNormParams& op, Random& random) {
  fill_rows(c, op.x, random);
  fill_rows(c, op.residual, random);
  fill_norm_weight(op.weight, random);
}

// tokens hidden
constexpr CaseGroup kRmsNormCases{.edges = R"(
     1    1 plain random
     5    7 plain random tiny
    33  576 plain random tiny huge outliers constant
     9 4096 fused random tiny huge outliers
     3 8200 strided random constant
     7  100 fused+strided random
     9  128 per_head+strided random
     9  256 offset random)",
                                  .sizes = kRowSizes,
                                  .large = R"(
    66563     8 plain random
    66563     8 fused random
        2 66563 plain random)"};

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

constexpr NodeRules kRmsnormRules{.wide_input = WideInput::read,
                                  .fuse = fuse_rmsnorm_with_sum,
                                  .differentiate = differentiate_rmsnorm,
                                  .split_output = split_rmsnorm_by_heads,
                                  .storage_scalars = "weight_offset",
                                  .weight_offset = "weight_offset"};

}  // namespace

template <>
OpModule make_module<RmsNormParams>() {
  return {
      .summary = "RMSNorm, with an optional residual add",
      .always_handled = "x weight eps out sum",
      .workloads = {{.name = "rmsnorm",
                     .axes = axes_of({"tokens", "hidden"},
                                     {"fused", "per_head", "offset", "strided", "wide_residual"},
                                     {"tiny", "huge", "outliers", "constant", "overflow"}),
                     .layout = rmsnorm_layout,
                     .fill = fill_rmsnorm,
                     .groups = {kRmsNormCases},
                     .specimens = rmsnorm_specimens}},
      .flops =
          [](const RmsNormParams& op) {
            return 4 * element_count(op.x) + element_count(op.residual);
          },
      .causes = {{"norm_eps", "Another eps, or none"},
                 {"norm_divisor", "Another divisor, such as N - 1 for N"},
                 {"norm_weight_offset", "1 + w for w, or the reverse"},
                 {"norm_weight_dropped", "No weight"},
                 {"norm_dropped", "No norm"},
                 {"norm_mean_subtracted", "The mean subtracted, as in LayerNorm"},
                 {"residual_dropped", "No residual"}},
      .shared_causes = "term_factor sum_cut_short ops_swapped",
      .try_causes = try_rmsnorm_causes,
      .plugin_feature =
          [](const RmsNormParams& op) { return has_wide_residual(op) ? "wide_residual" : ""; },
      .fused_op = [](const RmsNormParams& op) { return op.residual ? AddParams::kName : ""; },
      .node_rules = &kRmsnormRules};
}

}  // namespace plumbline
