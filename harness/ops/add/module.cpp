#include "harness/ops/op_kit.h"

namespace plumbline {
namespace {

Op add_layout(const Case& c) {
  return AddParams{stream_tensor(c, case_rows(c, 16)), case_rows(c, 24),
                   stream_tensor(c, case_rows(c))};
}

void fill_add(const Case& c, const Op& op, Random& random) {
  fill_rows(c, operand(op, "a"), random);
  fill_random(operand(op, "b"), random);
}

// tokens hidden
constexpr CaseGroup kAddCases{.edges = R"(
    1    1 plain random
    9 1000 strided random outliers)",
                              .sizes = kRowSizes,
                              .large = "66563 8 plain random"};

void try_add_causes(Suspect& suspect, const AddParams&) {
  suspect.consider("residual_dropped", "the block's output without the residual",
                   with_zeros_for("a"));
  suspect.consider("branch_dropped", "the residual without the block's output",
                   with_zeros_for("b"));
  try_term_factor(suspect, "a", "the residual");
  try_term_factor(suspect, "b", "the block's output");
}

}  // namespace

template <>
OpModule make_module<AddParams>() {
  static constexpr NodeRules kNodeRules{
      .is_sum = true, .is_exact = true, .wide_input = WideInput::read};
  return {.summary = "a + b",
          .always_handled = "a b out",
          .workloads = {{.name = "add",
                         .axes = axes_of({"tokens", "hidden"}, {"strided", "wide_residual"},
                                         {"outliers", "overflow"}),
                         .layout = add_layout,
                         .fill = fill_add,
                         .groups = {kAddCases}}},
          .flops = [](const AddParams& op) { return element_count(op.out); },
          .causes = {{"branch_dropped", "The residual without the block's output"}},
          .shared_causes = "residual_dropped term_factor",
          .try_causes = try_add_causes,
          .plugin_feature =
              [](const AddParams& op) { return has_wide_residual(op) ? "wide_residual" : ""; },
          .node_rules = &kNodeRules};
}

}  // namespace plumbline
