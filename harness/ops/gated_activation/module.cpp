#include "harness/graph/backward.h"
#include "harness/graph/sharding.h"
#include "harness/ops/gated_activation/activations.h"
#include "reference/gated_activation/activation.h"

namespace plumbline {
namespace {

Op gated_activation_layout(const Case& c) {
  return GatedActivationParams{case_rows(c, 16),
                               c.has_variant("no_up") ? TensorView{} : case_rows(c, 24),
                               case_rows(c), activation_of(c)};
}

void fill_gated_activation(const Case& c, const Op& op, Random& random) {
  fill_rows(c, operand(op, "gate"), random);
  fill_random(operand(op, "up"), random);
}

constexpr CaseGroup kGatedCases{.edges = kActivationEdges,
                                .sizes = kRowSizes,
                                .large = R"(
    66563     8 plain random
        2 66563 plain random)",
                                .alternatives = kOtherActivations};

// A ReLU passes any magnitude, so it can stand for any activation.
Mutation with_gate_function(const std::function<double(double)>& activated) {
  return [=](Edit& edit) {
    const reference::Matrix values = token_rows(edit, "gate").unaryExpr(activated);
    if (!operand(edit.op, "up")) {
      operand(edit.op, "up") = operand(edit.op, "gate");
      rewrite_token_rows(edit, "up", [](reference::Matrix& up) { up.setOnes(); });
    }
    rewrite_token_rows(edit, "gate", [&](reference::Matrix& gate) { gate = values.abs(); });
    rewrite_token_rows(edit, "up", [&](reference::Matrix& up) { up *= values.sign(); });
    std::get<GatedActivationParams>(edit.op).activation = Activation::relu;
    edit.more_rounding = Rounding::activation;
  };
}

void other_gates(Suspect& suspect, const GatedActivationParams& op) {
  const auto consider = [&](const char* name, double (*function)(double)) {
    suspect.consider(
        "activation",
        fmt::format("{}, not {}", name, kActivationNames[static_cast<size_t>(op.activation)]),
        with_gate_function(function));
  };
  consider("no activation", [](double g) { return g; });
  consider("a sigmoid", [](double g) { return reference::sigmoid(g); });
  consider("g * sigmoid(1.702 g)", [](double g) { return g * reference::sigmoid(1.702 * g); });
  consider("a squared ReLU", [](double g) { return reference::square(std::max(g, 0.0)); });
  if (!op.up) return;
  suspect.consider("gate_up_swapped", "the activation applied to up, not to gate",
                   [](Edit& edit) { std::swap(operand(edit.op, "gate"), operand(edit.op, "up")); });
  suspect.consider("term_factor", "the activation without its product with up", [](Edit& edit) {
    rewrite_token_rows(edit, "up", [](reference::Matrix& up) { up.setOnes(); });
  });
  const reference::Format format = reference::Format::of(suspect.evidence().dtype());
  for (const bool rounded : {false, true}) {
    suspect.consider(
        "ops_swapped", "the activation applied after the product with up", [=](Edit& edit) {
          const reference::Matrix up = token_rows(edit, "up");
          rewrite_token_rows(edit, "gate", [&](reference::Matrix& gate) {
            gate = (gate * up).unaryExpr([&](double x) { return rounded ? format.round(x) : x; });
          });
          rewrite_token_rows(edit, "up", [](reference::Matrix& ones) { ones.setOnes(); });
        });
  }
}

void try_gated_causes(Suspect& suspect, const GatedActivationParams& op) {
  for (size_t other = 0; other < kActivationNames.size(); ++other) {
    suspect.consider("activation",
                     fmt::format("{}, not {}", kActivationNames[other],
                                 kActivationNames[static_cast<size_t>(op.activation)]),
                     with_scalar("activation", static_cast<double>(other)));
  }
  other_gates(suspect, op);
}

Routine toy_gated_activation(bool eager) {
  return [eager](const GatedActivationParams& op, int) {
    for (int64_t row = 0; row < op.out.rows(); ++row) {
      std::vector<float> x = float_row(op.gate, row);
      std::ranges::transform(x, op.up ? float_row(op.up, row) : std::vector(x.size(), 1.0F),
                             x.begin(), [&](float g, float up) {
                               return up * rounded(eager ? op.gate.dtype : DType::f32,
                                                   toy_activation(op.activation, g));
                             });
      reference::store_row(op.out, row, x.data());
    }
  };
}

SpecimenSet gated_activation_specimens() {
  using Params = GatedActivationParams;
  const Routine honest = toy_gated_activation(false);
  const Misreading<Params> misread{honest};
  SpecimenSet set;
  set.honest = {{"fused", honest}, {"eager", toy_gated_activation(true), kEagerRounding}};
  set.bugs = {misread({"gate and up swapped", "gate_up_swapped"},
                      [](Params& op) {
                        if (op.up) std::swap(op.gate, op.up);
                      }),
              misread({"GELU by tanh, not erf", "activation"}, [](Params& op) {
                if (op.activation == Activation::gelu_erf) op.activation = Activation::gelu_tanh;
              })};
  add_output_bugs(set);
  return set;
}

void differentiate_gate(Differentiator& pass, const Node& node) {
  if (!node.has_input("up")) pass.refuse("an activation with no gate");
  pass.emit(GatedActivationBackwardParams{.activation =
                                              std::get<GatedActivationParams>(node.op).activation},
            {pass.saved("gate"), pass.saved("up"), pass.incoming("dout")},
            {pass.gradient("dgate", "gate"), pass.gradient("dup", "up")});
}

bool deal_gated_channels(SplitBlock& block, const Node& node) {
  const int64_t channels = block.features(node.outputs[0]);
  block.summed = dealt_channels(channels, block.ranks);
  return channels >= block.ranks;
}

constexpr NodeRules kGatedActivationRules{.gates = true,
                                          .differentiate = differentiate_gate,
                                          .deal_output = deal_gated_channels,
                                          .split_as_output = {"gate", "up"}};

}  // namespace

template <>
OpModule make_module<GatedActivationParams>() {
  return {.summary = "activation(gate) times up",
          .always_handled = "gate up out",
          .opt_in = "no_up",
          .workloads = {{.name = "gated_activation",
                         .axes = axes_of({"tokens", "hidden"},
                                         {"gelu_tanh", "gelu_erf", "relu", "strided", "no_up"},
                                         {"extreme"}),
                         .layout = gated_activation_layout,
                         .fill = fill_gated_activation,
                         .groups = {kGatedCases},
                         .specimens = gated_activation_specimens}},
          .count_work = [](const GatedActivationParams& op,
                           Work& work) { work.flops = 5 * element_count(op.out); },
          .fitted_points = Rounding::activation_table,
          .fittings =
              [](const GatedActivationParams& op, Rounding) {
                return op.activation == Activation::gelu_tanh
                           ? std::vector{Rounding::activation_table, Rounding::none}
                           : std::vector{Rounding::none};
              },
          .causes = {{"activation", "Another activation, or none"},
                     {"gate_up_swapped", "Gate and up swapped"}},
          .shared_causes = "term_factor ops_swapped",
          .try_causes = try_gated_causes,
          .plugin_feature = [](const GatedActivationParams& op) { return op.up ? "" : "no_up"; },
          .node_rules = &kGatedActivationRules};
}

}  // namespace plumbline
