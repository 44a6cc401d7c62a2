#include "harness/ops/add/control_vectors.h"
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

void try_vector_causes(Suspect& suspect, const ControlVectors& origin) {
  const auto& vectors = *origin.by_layer;
  const reference::Format format = reference::Format::of(suspect.evidence().dtype());
  const auto adding = [&](const std::vector<float>& vector, double factor) -> Mutation {
    const reference::Row row = Eigen::Map<const Eigen::ArrayXf>(vector.data(), std::ssize(vector))
                                   .cast<double>()
                                   .unaryExpr([&](double x) { return format.nearest(factor * x); });
    return [=](Edit& edit) {
      rewrite_token_rows(edit, "b", [&](reference::Matrix& rows) { rows.rowwise() = row; });
    };
  };
  for (int layer = 0; layer < std::ssize(vectors); ++layer) {
    if (layer == origin.layer ||
        std::ranges::count(vectors[layer], 0.0F) == std::ssize(vectors[layer]))
      continue;
    suspect.consider(
        "vector_layer",
        fmt::format("the control vector of layer {} added to layer {}", layer, origin.layer),
        adding(vectors[layer], 1));
  }
  suspect.consider("vector_ignored",
                   "a layer without its control vector, which may have gone to a later one",
                   with_zeros_for("b"));
  suspect.consider("vector_strength", "a control vector subtracted",
                   adding(vectors[origin.layer], -1));
  suspect.fit("vector_strength", "a control vector {} times as strong", {.low = 1e-3, .high = 1e3},
              [&](Edit& edit, double factor) { adding(vectors[origin.layer], factor)(edit); });
}

void try_add_causes(Suspect& suspect, const AddParams&) {
  if (const auto* vectors = std::any_cast<ControlVectors>(&suspect.origin))
    return try_vector_causes(suspect, *vectors);
  if (suspect.origin.has_value()) return;  // an adapter's sum, whose scale has its causes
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
          .causes = {{"branch_dropped", "The residual without the block's output"},
                     {"vector_layer", "A control vector on the wrong layer"},
                     {"vector_ignored", "A control vector left out"},
                     {"vector_strength", "A control vector with another strength"}},
          .shared_causes = "residual_dropped term_factor",
          .try_causes = try_add_causes,
          .plugin_feature =
              [](const AddParams& op) { return has_wide_residual(op) ? "wide_residual" : ""; },
          .node_rules = &kNodeRules};
}

}  // namespace plumbline
