#include "harness/formats/format_module.h"
#include "harness/graph/backward.h"
#include "harness/graph/lowering.h"
#include "harness/ops/embedding/padding_row.h"
#include "harness/ops/op_kit.h"

namespace plumbline {
namespace {

Op embedding_layout(const Case& c) {
  const Weight table =
      case_weight(c, weight_format_of(c), {c.number("features"), c.number("hidden")}, 16);
  return EmbeddingParams{TensorView::dense(nullptr, DType::i32, {c.number("tokens")}),
                         table.codes,
                         case_rows(c),
                         table.scales,
                         table.zeros,
                         table.groups,
                         table.factors,
                         table.format->id};
}

void fill_embedding(const Case&, const EmbeddingParams& op, Random& random) {
  const Weight table = op.matrix();
  if (table.is_dense()) {
    fill_random(op.table, random);
  } else {
    module_of(*table.format).fill(table, random);
  }
  for (int64_t n = 0; n < op.ids.elements(); ++n) {
    reference::store(op.ids, n,
                     static_cast<double>(n == 0 ? table.rows - 1 : random.below(table.rows)));
  }
}

// tokens hidden features
constexpr CaseGroup kEmbeddingCases{.edges = R"(
     1    1   1 plain random
    19  100 300 strided random
     5  512  40 plain weights=q6_k random
     5   96  40 strided weights=q8_0 random
     5  256  40 plain weights=awq random)",
                                    .sizes = "tokens=9,1 hidden=96,7 features=300,5",
                                    .large = "9 8 66563 plain random"};

// Each row that is looked up may bring a huge page of its table into memory.
void split_lookup(LoweredGraph& lowered, size_t index) {
  const Node& node = lowered.graph().nodes[index];
  const int64_t most = lowered.shape().most_weight_bytes;
  if (most == 0 || lowered.layout(node.input("table").value).span_bytes() <= most) return;
  lowered.split(index, lowered.layout(node.output()).rows(), 2,
                [](Node& part, int64_t first, int64_t count) {
                  for (Binding* binding : {part.inputs.data(), part.outputs.data()})
                    std::tie(binding->first_row, binding->rows) = std::pair(first, count);
                });
}

void differentiate_lookup(Differentiator& pass, const Node& node) {
  if (pass.value_of("table").is_packed()) pass.refuse("quantised weights");
  const auto* padding = std::any_cast<PaddingRow>(&node.origin);
  pass.emit(EmbeddingBackwardParams{.factor = pass.take_factor(),
                                    .padding_id = padding != nullptr ? padding->id : -1},
            {pass.incoming("dout"), pass.saved("ids")}, {pass.gradient("dtable", "table")});
}

}  // namespace

template <>
OpModule make_module<EmbeddingParams>() {
  static constexpr NodeRules kNodeRules{.is_exact = true,
                                        .row_indices = "ids",
                                        .fuse = split_lookup,
                                        .differentiate = differentiate_lookup};
  AxisSpec table_rows = SizeAxis("features");
  table_rows.help = "rows of the table";
  return {.summary = "Looks up rows of a table",
          .always_handled =
              "ids table out table_scales table_zeros table_groups table_factors table_format",
          .workloads = {{.name = "embedding",
                         .axes = axes_of({"tokens", "hidden", table_rows, weights_axis()},
                                         {"strided"}, {}),
                         .layout = embedding_layout,
                         .fill = fill_embedding,
                         .groups = {kEmbeddingCases}}},
          .count_work =
              [](const EmbeddingParams& op, Work& work) {
                const double share = element_count(op.ids) / static_cast<double>(op.matrix().rows);
                const double table = work.bytes_read - size_in_bytes(op.ids);
                work.bytes_read = size_in_bytes(op.ids) +
                                  (op.matrix().is_dense() ? size_in_bytes(op.out) : share * table);
              },
          .node_rules = &kNodeRules};
}

}  // namespace plumbline
