#include "harness/ops/op_kit.h"

namespace plumbline {
namespace {

Op lookup_backward_layout(const Case& c) {
  const int64_t rows = c.number("features");
  return EmbeddingBackwardParams{
      .dout = case_rows(c),
      .ids = TensorView::dense(nullptr, DType::i32, {c.number("tokens")}),
      .dtable = case_tensor(c, {rows, c.number("hidden")}, 16),
      .factor = c.has_variant("scaled") ? 33.941125F : 1,
      .padding_id = c.has_variant("padding_row") ? rows - 1 : -1};
}

// As in text, a few ids take most of the tokens.
void fill_lookup_backward(const Case& c, const EmbeddingBackwardParams& op, Random& random) {
  const int64_t rows = op.dtable.rows();
  for (int64_t n = 0; n < op.ids.elements(); ++n) {
    const int64_t id = n % 3 == 0 ? 0 : n % 4 == 1 ? rows - 1 : random.below(rows);
    reference::store(op.ids, n, static_cast<double>(id));
  }
  fill_incoming(c, op.dout, random);
}

// tokens hidden features
constexpr CaseGroup kLookupBackwardCases{.edges = R"(
      1    1   1 plain random
     19  100 300 strided random
     40  264   7 scaled+padding_row random
    700   24   5 plain random one_sign)",
                                         .sizes = "tokens=9,2,67 hidden=96,7 features=40,5",
                                         .large = "9 8 66563 plain random"};

// Whether a token is the last, or the first, to have its id.
std::vector<bool> sole_writers(const TensorView& ids, bool last) {
  std::map<double, int64_t> writers;
  for (int64_t token = 0; token < ids.elements(); ++token) {
    const double id = reference::load(ids, token);
    if (last || !writers.contains(id)) writers[id] = token;
  }
  std::vector<bool> writes(ids.elements());
  for (const auto& [id, token] : writers) writes[token] = true;
  return writes;
}

void try_lookup_backward_causes(Suspect& suspect, const EmbeddingBackwardParams& op) {
  for (const bool last : {true, false}) {
    suspect.consider(
        "repeats_not_summed",
        fmt::format("the gradient of each id's {} token alone", last ? "last" : "first"),
        [writes = sole_writers(op.ids, last)](Edit& edit) {
          rewrite_input(edit, "dout", [&](int64_t row, reference::Matrix& values) {
            if (!writes[row]) values = 0;
          });
        });
  }
  if (op.padding_id >= 0)
    suspect.consider("padding_row", "a gradient for the padding token's row",
                     with_scalar("padding_id", -1));
  last_tokens_dropped(suspect, op.dout);
  gradient_scale(suspect, {"dout"});
}

enum class LookupStyle : uint8_t { fused, eager, overwrites, sums_in_16_bits };

Routine toy_lookup_backward(LookupStyle style) {
  return [style](const EmbeddingBackwardParams& op, int) {
    const DType terms = style == LookupStyle::eager ? op.dout.dtype : DType::f32;
    const DType sums = style == LookupStyle::sums_in_16_bits ? sixteen_bits(op.dout.dtype) : terms;
    const int64_t width = op.dout.width();
    std::vector<float> table(op.dtable.elements());
    for (int64_t token = 0; token < op.dout.rows(); ++token) {
      const auto id = static_cast<int64_t>(reference::load(op.ids, token));
      const std::vector<float> dout = float_row(op.dout, token);
      for (int64_t i = 0; id != op.padding_id && i < width; ++i) {
        float& sum = table[id * width + i];
        sum = rounded(sums, (style == LookupStyle::overwrites ? 0 : sum) +
                                rounded(terms, dout[i] * rounded(terms, op.factor)));
      }
    }
    for (int64_t row = 0; row < op.dtable.rows(); ++row)
      reference::store_row(op.dtable, row, &table[row * width]);
  };
}

SpecimenSet lookup_backward_specimens() {
  using Params = EmbeddingBackwardParams;
  const Misreading<Params> misread{toy_lookup_backward(LookupStyle::fused)};
  SpecimenSet set;
  set.honest = {{"serial sums", misread.honest},
                {"eager", toy_lookup_backward(LookupStyle::eager), kEagerRounding}};
  set.bugs = {
      {{"a row written, not added to", "repeats_not_summed"},
       toy_lookup_backward(LookupStyle::overwrites)},
      {{"rows summed in 16 bits", "rounding"}, toy_lookup_backward(LookupStyle::sums_in_16_bits)},
      misread({"the padding row trained", "padding_row"}, [](Params& op) { op.padding_id = -1; }),
      misread({"the factor left out", "gradient_scale output_factor"},
              [](Params& op) { op.factor = 1; })};
  add_output_bugs(set);
  return set;
}

}  // namespace

template <>
OpModule make_module<EmbeddingBackwardParams>() {
  AxisSpec table_rows = SizeAxis("features");
  table_rows.help = "rows of the table";
  return {.summary = "The gradient of a table whose rows were looked up",
          .always_handled = "dout ids dtable",
          .workloads = {{.name = "embedding_backward",
                         .axes = axes_of({"tokens", "hidden", table_rows},
                                         {"scaled", "padding_row", "strided"}, {"one_sign"}),
                         .layout = lookup_backward_layout,
                         .fill = fill_lookup_backward,
                         .groups = {kLookupBackwardCases},
                         .specimens = lookup_backward_specimens,
                         .reference_bytes =
                             [](const EmbeddingBackwardParams& op) {
                               return own_rows_bytes(op, op.dtable);
                             }}},
          .flops = [](const EmbeddingBackwardParams& op) { return element_count(op.dout); },
          .causes = {{"repeats_not_summed", "One token's gradient kept, of those with an id"},
                     {"padding_row", "A gradient for the padding token's row"}},
          .shared_causes = "gradient_scale sum_cut_short",
          .try_causes = try_lookup_backward_causes,
          .last_sequence = sums_over_sequences};
}

}  // namespace plumbline
