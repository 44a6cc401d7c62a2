#include "harness/ops/rope/parts.h"

namespace plumbline {
namespace {

Op rope_backward_layout(const Case& c) {
  const auto forward = forward_layout<RopeParams>(c);
  return RopeBackwardParams{forward.q,         forward.q_out,      forward.k,
                            forward.k_out,     forward.positions,  forward.inv_freq,
                            forward.amplitude, forward.interleaved};
}

void fill_rope_backward(const Case& c, const RopeBackwardParams& op, Random& random) {
  workload_spec(RopeParams::kName).fill(c, op.mirrored(), random);
}

// tokens heads kv_heads head_dim
constexpr CaseGroup kRopeBackwardCases{.edges = R"(
     1  1 1   2 plain far
    17  6 2  64 plain random far outliers
     9 28 4 128 llama3 far
     9  3 1  80 interleaved+strided random far
     9  2 2  64 yarn far
     7  2 1 512 partial far)",
                                       .sizes = kRopeSizes,
                                       .alternatives = kRopeScalings};

void try_rope_backward_causes(Suspect& suspect, const RopeBackwardParams& op) {
  suspect.consider("rope_reversed", "a gradient turned the same way as the forward pass",
                   with_scaled("inv_freq", -1));
  suspect.consider("rope_skipped", "a gradient that is not turned at all",
                   with_scaled("inv_freq", 0));
  suspect.consider("rope_interleaved", "a gradient turned with the other pairing of channels",
                   with_scalar("interleaved", !op.interleaved));
  gradient_scale(suspect, {"dq_out", "dk_out"});
}

// A forward RoPE routine, with its frequencies multiplied by `direction`.
Routine turned(const Routine& forward, float direction) {
  return [=](const RopeBackwardParams& op, int call) {
    RopeParams mirrored = op.mirrored();
    std::vector<float> inv_freq = float_row(mirrored.inv_freq, 0);
    for (float& frequency : inv_freq) frequency *= direction;
    mirrored.inv_freq.data = inv_freq.data();
    forward(mirrored, call);
  };
}

SpecimenSet rope_backward_specimens() {
  using Params = RopeBackwardParams;
  const SpecimenSet forward = rope_specimens();
  SpecimenSet set;
  for (const Specimen& kernel : forward.honest)
    set.honest.push_back({kernel, turned(kernel.run, -1), kernel.rounding});
  const Misreading<Params> misread{set.honest[0].run};
  set.bugs = {
      {{"turned the same way as the forward pass", "rope_reversed"},
       turned(forward.honest[0].run, 1)},
      {{"not turned at all", "rope_skipped"}, turned(forward.honest[0].run, 0)},
      misread({"adjacent channels paired", "rope_interleaved"},
              [](Params& op) { op.interleaved = true; }),
      misread({"divided by YaRN's amplitude", "gradient_scale output_factor"},
              [](Params& op) { op.amplitude = 1 / op.amplitude; }),
  };
  add_output_bugs(set);
  return set;
}

}  // namespace

template <>
OpModule make_module<RopeBackwardParams>() {
  return {.summary = "RoPE's gradients",
          .always_handled = "dq_out dk_out positions inv_freq dq dk",
          .workloads = {{.name = "rope_backward",
                         .axes = rope_axes(
                             {"interleaved", "linear", "llama3", "yarn", "partial", "strided"}),
                         .layout = rope_backward_layout,
                         .fill = fill_rope_backward,
                         .groups = {kRopeBackwardCases},
                         .specimens = rope_backward_specimens}},
          .flops =
              [](const RopeBackwardParams& op) {
                return 3 * (element_count(op.dq) + element_count(op.dk));
              },
          .shared_causes = "gradient_scale rope_reversed rope_skipped rope_interleaved",
          .try_causes = try_rope_backward_causes};
}

}  // namespace plumbline
