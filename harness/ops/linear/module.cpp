#include "harness/ops/linear/parts.h"

namespace plumbline {
namespace {

Op linear_layout(const Case& c) {
  const int64_t features = c.number("features");
  LinearParams op{.x = case_rows(c, 16),
                  .weight = TensorView::dense(nullptr, c.dtype(), {features, c.number("hidden")}),
                  .out = case_tensor(c, {c.number("tokens"), features})};
  if (c.has_variant("bias")) op.bias = TensorView::dense(nullptr, c.dtype(), {features});
  return op;
}

void fill_linear(const Case& c, const LinearParams& op, Random& random) {
  fill_rows(c, op.x, random);
  if (c.text("input") == "one_sign") {
    fill_rows(c, op.weight, random);
  } else {
    fill_matrix(op.weight, random);
  }
  fill_random(op.bias, random);
}

// tokens hidden features
constexpr CaseGroup kLinearCases{.edges = R"(
     1    8   1 plain random
     1 4096  72 bias random outliers one_sign
     3  104  37 bias+strided random
    17  576 200 plain random outliers
    70 1032  48 bias random one_sign)",
                                 .sizes = "tokens=9,1,67 hidden=200,64,2056 features=37,128",
                                 .large = R"(
        2 66568     5 plain random one_sign
        2    16 66563 plain random
    66563     8     8 plain random)"};

}  // namespace

const NodeRules& linear_node_rules();

template <>
OpModule make_module<LinearParams>() {
  return {.summary = "A projection",
          .always_handled = "x weight out",
          .workloads = {{.name = "linear",
                         .axes = axes_of({"tokens", "hidden", "features"}, {"bias", "strided"},
                                         {"outliers", "one_sign"}),
                         .layout = linear_layout,
                         .fill = fill_linear,
                         .groups = {kLinearCases},
                         .specimens = linear_specimens}},
          .flops =
              [](const LinearParams& op) {
                return 2 * element_count(op.out) * static_cast<double>(op.x.width());
              },
          .causes = {{"bias_dropped", "No bias"},
                     {"weight_transposed", "A weight in the other layout"},
                     {"projections_swapped", "The neighbouring projection's weight"},
                     {"bias_on_every_rank", "The bias added by every rank"}},
          .shared_causes =
              "gate_up_swapped all_reduce_dropped rank_missing all_reduce_averaged term_factor "
              "sum_cut_short",
          .try_causes = try_linear_causes,
          .node_rules = &linear_node_rules()};
}

}  // namespace plumbline
