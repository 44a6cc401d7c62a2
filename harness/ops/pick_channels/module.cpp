#include "harness/ops/op_kit.h"

namespace plumbline {
namespace {

Op pick_layout(const Case& c) {
  const int64_t tokens = c.number("tokens");
  PickChannelsParams op{.x = case_rows(c, 16),
                        .channels = TensorView::dense(nullptr, DType::i32, {c.number("features")}),
                        .out = case_tensor(c, {tokens, c.number("features")})};
  if (c.has_variant("joined")) op.y = case_tensor(c, {tokens, c.number("hidden") / 2 + 1}, 24);
  if (c.has_variant("masked")) op.keep = TensorView::dense(nullptr, DType::boolean, {tokens});
  if (c.has_variant("widened")) op.out.dtype = DType::f32;
  return op;
}

// Runs of neighbouring channels, as a model's slices are.
void fill_pick(const Case&, const PickChannelsParams& op, Random& random) {
  fill_random(op.x, random);
  fill_random(op.y, random);
  for (int64_t i = 0, next = 0; i < op.channels.elements(); ++i, ++next) {
    if (random.below(32) == 0) next = random.below(op.options());
    reference::store(op.channels, i, static_cast<double>(next % op.options()));
  }
  for (int64_t row = 0; row < op.keep.elements(); ++row)
    reference::store(op.keep, row, row % 3 == 1 ? 0 : 1);
}

// tokens hidden features
constexpr CaseGroup kPickCases{.edges = R"(
    1   1   1 plain random
    9 200 333 joined+strided random
    5  64 130 masked+widened random)",
                               .sizes = "tokens=9,2 hidden/features=200/64,64/300"};

}  // namespace

template <>
OpModule make_module<PickChannelsParams>() {
  static constexpr NodeRules kNodeRules{.is_exact = true};
  return {.summary = "Slices, joins, masks or widens rows",
          .always_handled = "x channels out",
          .workloads = {{.name = "pick_channels",
                         .axes = axes_of({"tokens", "hidden", "features"},
                                         {"joined", "masked", "widened", "strided"}, {}),
                         .layout = pick_layout,
                         .fill = fill_pick,
                         .groups = {kPickCases}}},
          .node_rules = &kNodeRules};
}

}  // namespace plumbline
