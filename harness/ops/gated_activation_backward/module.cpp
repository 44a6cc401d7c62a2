#include "harness/ops/gated_activation/activations.h"

namespace plumbline {
namespace {

Op gated_backward_layout(const Case& c) {
  const auto forward = forward_layout<GatedActivationParams>(c);
  return GatedActivationBackwardParams{.gate = forward.gate,
                                       .up = forward.up,
                                       .dout = forward.out,
                                       .dgate = shaped_like(c, forward.gate, 32),
                                       .dup = shaped_like(c, forward.gate, 40),
                                       .activation = forward.activation};
}

void fill_gated_backward(const Case& c, const GatedActivationBackwardParams& op, Random& random) {
  workload_spec(GatedActivationParams::kName)
      .fill(c, GatedActivationParams{.gate = op.gate, .up = op.up}, random);
  fill_incoming(c, op.dout, random);
}

constexpr CaseGroup kGatedBackwardCases{
    .edges = kActivationEdges, .sizes = kRowSizes, .alternatives = kOtherActivations};

void try_gated_backward_causes(Suspect& suspect, const GatedActivationBackwardParams&) {
  for (const Activation other :
       {Activation::silu, Activation::gelu_tanh, Activation::gelu_erf, Activation::relu}) {
    suspect.consider("activation", "the gradient of another activation",
                     with_scalar("activation", static_cast<double>(other)));
  }
  gradient_scale(suspect, {"dout"});
}

}  // namespace

template <>
OpModule make_module<GatedActivationBackwardParams>() {
  return {.summary = "A gated activation's gradients",
          .always_handled = "gate up dout dgate dup",
          .workloads = {{.name = "gated_activation_backward",
                         .axes = axes_of({"tokens", "hidden"},
                                         {"gelu_tanh", "gelu_erf", "relu", "strided"}, {"extreme"}),
                         .layout = gated_backward_layout,
                         .fill = fill_gated_backward,
                         .groups = {kGatedBackwardCases}}},
          .count_work = [](const GatedActivationBackwardParams& op,
                           Work& work) { work.flops = 10 * element_count(op.gate); },
          .shared_causes = "gradient_scale activation",
          .try_causes = try_gated_backward_causes};
}

}  // namespace plumbline
