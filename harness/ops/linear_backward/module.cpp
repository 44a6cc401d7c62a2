#include "harness/ops/op_kit.h"

namespace plumbline {
namespace {

Op linear_backward_layout(const Case& c) {
  const auto forward = forward_layout<LinearParams>(c);
  return LinearBackwardParams{.x = forward.x,
                              .dx = shaped_like(c, forward.x, 24),
                              .weight = forward.weight,
                              .dweight = shaped_like(c, forward.weight, 32),
                              .dout = forward.out,
                              .dbias = forward.bias};
}

void fill_linear_backward(const Case& c, const LinearBackwardParams& op, Random& random) {
  workload_spec(LinearParams::kName).fill(c, LinearParams{.x = op.x, .weight = op.weight}, random);
  fill_incoming(c, op.dout, random);
}

// tokens hidden features
constexpr CaseGroup kLinearBackwardCases{.edges = R"(
      1    8   1 plain random
      3  104  37 bias+strided random
     17  200 300 plain random outliers
    530   24  40 bias random one_sign)",
                                         .sizes = "tokens=9,1,67 hidden=200,64 features=37,128"};

void try_linear_backward_causes(Suspect& suspect, const LinearBackwardParams& op) {
  last_tokens_dropped(suspect, op.dout);
  gradient_scale(suspect, {"dout"});
}

}  // namespace

template <>
OpModule make_module<LinearBackwardParams>() {
  return {.summary = "A projection's gradients",
          .always_handled = "x weight dout dx dweight",
          .workloads = {{.name = "linear_backward",
                         .axes = axes_of({"tokens", "hidden", "features"}, {"bias", "strided"},
                                         {"outliers", "one_sign"}),
                         .layout = linear_backward_layout,
                         .fill = fill_linear_backward,
                         .groups = {kLinearBackwardCases},
                         .reference_bytes =
                             [](const LinearBackwardParams& op) {
                               return own_rows_bytes(op, op.dweight);
                             }}},
          .flops =
              [](const LinearBackwardParams& op) {
                return 4 * element_count(op.dout) * static_cast<double>(op.x.width());
              },
          .shared_causes = "gradient_scale sum_cut_short",
          .try_causes = try_linear_backward_causes,
          .last_sequence = sums_over_sequences};
}

}  // namespace plumbline
