#include "harness/ops/op_kit.h"
#include "reference/gated_activation/activation.h"

namespace plumbline {
namespace {

Op output_gate_layout(const Case& c) {
  const auto heads = [&](int64_t width, int64_t gap) {
    return case_tensor(c, {c.number("tokens"), c.number("heads"), width}, gap);
  };
  const int64_t dim = c.number("head_dim");
  return OutputGateParams{.x = heads(dim, 16),
                          .out = heads(dim, 8),
                          .gate = heads(c.has_variant("one_gate") ? 1 : dim, 24),
                          .weight = c.has_variant("no_norm")
                                        ? TensorView{}
                                        : TensorView::dense(nullptr, c.dtype(), {dim}),
                          // The probe's eps is one that nobody hard-codes.
                          .eps = c.text("input") == "tiny" ? 3e-6F : 1e-6F,
                          .sigmoid = c.has_variant("sigmoid")};
}

void fill_output_gate(const Case& c, const OutputGateParams& op, Random& random) {
  const bool extreme = c.text("input") == "extreme";
  extreme ? fill_random(op.x, random) : fill_rows(c, op.x, random);
  fill_random(op.gate, random, extreme ? 40 : 2);
  fill_norm_weight(op.weight, random);
}

// tokens heads head_dim
constexpr CaseGroup kOutputGateCases{.edges = R"(
    1 1   1 plain random
    9 4 128 plain random tiny huge outliers extreme
    5 3  77 strided random
    5 2 256 sigmoid+no_norm+strided random extreme
    7 1 600 sigmoid+no_norm+one_gate random)",
                                     .sizes = "tokens=9,2 heads=3,1 head_dim=64,24,128"};

void try_output_gate_causes(Suspect& suspect, const OutputGateParams& op) {
  suspect.consider("activation", op.sigmoid ? "SiLU, not a sigmoid" : "a sigmoid, not SiLU",
                   with_scalar("sigmoid", !op.sigmoid));
  const auto opened = [](Edit& edit) {
    rewrite_token_rows(edit, "gate", [](reference::Matrix& gate) { gate.setConstant(100); });
    with_scalar("sigmoid", true)(edit);
  };
  suspect.consider("term_factor", "the values without their gate", opened);
  if (!op.weight) return;
  suspect.consider("ops_swapped", "the gate applied before the norm", [&](Edit& edit) {
    const reference::Matrix gate =
        token_rows(edit, "gate").replicate(1, op.x.width() / op.gate.width());
    rewrite_token_rows(edit, "x", [&](reference::Matrix& x) {
      x *= gate.unaryExpr([&](double g) { return reference::sigmoid(g) * (op.sigmoid ? 1 : g); });
    });
    opened(edit);
  });
  suspect.consider("norm_weight_offset", "a gated norm that multiplies by (w + 1)", [](Edit& edit) {
    rewrite_operand(edit, "weight", [](reference::Matrix& weight) { weight += 1; });
  });
  const std::string detail =
      fmt::format("a gated norm with eps {{}}; the config says {:.6g}", op.eps);
  for (const double usual : {1e-5, 1e-6})
    suspect.consider("norm_eps", fmt::format(fmt::runtime(detail), usual),
                     with_scalar("eps", usual));
  suspect.fit("norm_eps", detail, {.low = 1e-8, .high = 1, .claim = Claim::doubtful},
              setting("eps"));
}

enum class GateStyle : uint8_t { fused, eager, gate_first };

Routine toy_output_gate(GateStyle style) {
  return [style](const OutputGateParams& op, int) {
    const auto step = [&](float y) {
      return style == GateStyle::eager ? rounded(op.x.dtype, y) : y;
    };
    const std::vector<float> weight = op.weight ? float_row(op.weight, 0) : std::vector<float>();
    for (int64_t row = 0; row < op.x.rows(); ++row) {
      std::vector<float> x = float_row(op.x, row);
      const auto apply_gate = [&, gate = float_row(op.gate, row)] {
        for (size_t i = 0; i < x.size(); ++i) {
          const float g = gate[i % gate.size()];
          x[i] *= step(static_cast<float>(reference::sigmoid(g)) * (op.sigmoid ? 1 : g));
        }
      };
      if (style == GateStyle::gate_first) apply_gate();
      const float mean =
          std::inner_product(x.begin(), x.end(), x.begin(), 0.0F) / static_cast<float>(x.size());
      for (size_t i = 0; i < weight.size(); ++i)
        x[i] = step(step(x[i] / std::sqrt(mean + op.eps)) * weight[i]);
      if (style != GateStyle::gate_first) apply_gate();
      reference::store_row(op.out, row, x.data());
    }
  };
}

SpecimenSet output_gate_specimens() {
  using Params = OutputGateParams;
  const Misreading<Params> misread{toy_output_gate(GateStyle::fused)};
  SpecimenSet set;
  set.honest = {{"fused", misread.honest},
                {"eager", toy_output_gate(GateStyle::eager), kEagerRounding}};
  set.bugs = {
      {{"gate before the norm", "ops_swapped row_factor"}, toy_output_gate(GateStyle::gate_first)},
      misread({"a sigmoid for SiLU", "activation"}, [](Params& op) { op.sigmoid = true; }),
      misread({"eps hard-coded as 1e-6", "norm_eps"}, [](Params& op) { op.eps = 1e-6F; }),
      misread({"1 + w, as in the model's other norms", "norm_weight_offset channel_factor"},
              [](Params& op, HostTensors& storage) {
                replace_each(op.weight, storage, [](float w) { return w + 1; });
              })};
  add_output_bugs(set);
  return set;
}

}  // namespace

template <>
OpModule make_module<OutputGateParams>() {
  return {
      .summary = "A gate on each head, with or without an RMSNorm before it",
      .always_handled = "x gate weight eps out",
      .workloads = {{.name = "output_gate",
                     .axes = axes_of({"tokens", "heads", "head_dim"},
                                     {"sigmoid", "no_norm", "one_gate", "strided"},
                                     {"tiny", "huge", "outliers", "extreme"}),
                     .layout = output_gate_layout,
                     .fill = fill_output_gate,
                     .groups = {kOutputGateCases},
                     .specimens = output_gate_specimens}},
      .flops = [](const OutputGateParams& op) { return (op.weight ? 9 : 5) * element_count(op.x); },
      .shared_causes = "activation term_factor ops_swapped norm_weight_offset norm_eps",
      .try_causes = try_output_gate_causes,
      .plugin_feature = [](const OutputGateParams& op) { return op.weight ? "" : "no_weight"; }};
}

}  // namespace plumbline
