#include "harness/ops/op_kit.h"

namespace plumbline {
namespace {

Op embedding_layout(const Case& c) {
  return EmbeddingParams{TensorView::dense(nullptr, DType::i32, {c.number("tokens")}),
                         case_tensor(c, {c.number("features"), c.number("hidden")}, 16),
                         case_rows(c)};
}

void fill_embedding(const Case&, const EmbeddingParams& op, Random& random) {
  fill_random(op.table, random);
  for (int64_t n = 0; n < op.ids.elements(); ++n) {
    reference::store(
        op.ids, n,
        static_cast<double>(n == 0 ? op.table.rows() - 1 : random.below(op.table.rows())));
  }
}

// tokens hidden features
constexpr CaseGroup kEmbeddingCases{.edges = R"(
     1    1   1 plain random
    19  100 300 strided random)",
                                    .sizes = "tokens=9,1 hidden=96,7 features=300,5",
                                    .large = "9 8 66563 plain random"};

}  // namespace

template <>
OpModule make_module<EmbeddingParams>() {
  static constexpr NodeRules kNodeRules{.is_exact = true};
  AxisSpec table_rows = SizeAxis("features");
  table_rows.help = "rows of the table";
  return {.summary = "Looks up rows of a table",
          .always_handled = "ids table out",
          .workloads = {{.name = "embedding",
                         .axes = axes_of({"tokens", "hidden", table_rows}, {"strided"}, {}),
                         .layout = embedding_layout,
                         .fill = fill_embedding,
                         .groups = {kEmbeddingCases}}},
          .count_work =
              [](const EmbeddingParams& op, Work& work) {
                work.bytes_read = size_in_bytes(op.ids) + size_in_bytes(op.out);
              },
          .node_rules = &kNodeRules};
}

}  // namespace plumbline
