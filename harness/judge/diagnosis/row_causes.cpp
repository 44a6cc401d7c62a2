// The known wrong variants of the projection, the gated activation, the add and the scale.

#include <fmt/format.h>

#include <utility>

#include "harness/judge/diagnosis/variants.h"
#include "reference/activation.h"
#include "reference/storage.h"

namespace plumbline {
namespace {

void weight_transposed(Suspect& suspect, const LinearParams& op) {
  suspect.consider(
      "weight_transposed", "the weight read as [in, out], not [out, in]", [](Edit& edit) {
        TensorView& weight = operand(edit.op, "weight");
        weight = TensorView::dense(weight.data, weight.dtype, {weight.shape[1], weight.shape[0]})
                     .transposed(0, 1);
      });
  if (op.weight.shape[0] == op.weight.shape[1]) return;
  suspect.consider("weight_transposed", "the weight stored as [in, out] but read as [out, in]",
                   [](Edit& edit) {
                     TensorView& weight = operand(edit.op, "weight");
                     const TensorView stored =
                         edit.storage.allocate(weight.dtype, {weight.shape[1], weight.shape[0]});
                     reference::convert(weight.transposed(0, 1), stored);
                     weight.data = stored.data;
                   });
}

void weights_swapped(Suspect& suspect, const LinearParams& twin) {
  for (const bool bias_too : {true, false}) {
    suspect.consider(suspect.twins_feed_gate ? "gate_up_swapped" : "projections_swapped",
                     suspect.twins_feed_gate ? "the gate and up weights swapped"
                                             : "the weights of the neighbouring projection",
                     [&](Edit& edit) {
                       operand(edit.op, "weight") = twin.weight;
                       if (bias_too) operand(edit.op, "bias") = twin.bias;
                     });
  }
}

// A ReLU passes any magnitude, so it can stand for any activation.
Mutation with_gate_function(const std::function<double(double)>& activated) {
  return [=](Edit& edit) {
    const reference::Matrix values = token_rows(edit, "gate").unaryExpr(activated);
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

}  // namespace

void try_causes(Suspect& suspect, const LinearParams& op) {
  if (op.bias) {
    suspect.consider("bias_dropped", "the projection without its bias",
                     [](Edit& edit) { operand(edit.op, "bias") = {}; });
  }
  try_term_factor(suspect, "bias", "the bias");
  try_sum_cut_short(suspect, "x", "the product");
  weight_transposed(suspect, op);
  if (suspect.twin) weights_swapped(suspect, *suspect.twin);
  try_rank_causes(suspect, op);
}

void try_causes(Suspect& suspect, const GatedActivationParams& op) {
  for (size_t other = 0; other < kActivationNames.size(); ++other) {
    suspect.consider("activation",
                     fmt::format("{}, not {}", kActivationNames[other],
                                 kActivationNames[static_cast<size_t>(op.activation)]),
                     [=](Edit& edit) {
                       std::get<GatedActivationParams>(edit.op).activation =
                           static_cast<Activation>(other);
                     });
  }
  suspect.consider("gate_up_swapped", "the activation applied to up, not to gate",
                   [](Edit& edit) { std::swap(operand(edit.op, "gate"), operand(edit.op, "up")); });
  other_gates(suspect, op);
}

void try_causes(Suspect& suspect, const ScaleParams& op) {
  const auto scale_of = [](Edit& edit) -> ScaleParams& { return std::get<ScaleParams>(edit.op); };
  if (op.softcap > 0) {
    suspect.consider("softcap_ignored", "the values without their soft-cap",
                     [&](Edit& edit) { scale_of(edit).softcap = 0; });
    suspect.consider("ops_swapped", "the soft-cap applied before the factor", [&](Edit& edit) {
      scale_of(edit).softcap *= std::abs(scale_of(edit).factor);
    });
  }
  if (op.weight) {
    suspect.consider("scale_dropped", "the values without their learned scale",
                     [&](Edit& edit) { scale_of(edit).weight = {}; });
  }
  if (op.factor == 1) return;
  suspect.consider("scale_dropped",
                   fmt::format("the values without their factor of {:.6g}", op.factor),
                   [&](Edit& edit) { scale_of(edit).factor = 1; });
  suspect.fit("scale_factor", fmt::format("a factor of {{}}, not {:.6g}", op.factor),
              {.low = 1e-4, .high = 1e4}, [&](Edit& edit, double factor) {
                scale_of(edit).factor = static_cast<float>(factor);
              });
}

void try_causes(Suspect& suspect, const AddParams&) {
  suspect.consider("residual_dropped", "the block's output without the residual",
                   with_zeros_for("a"));
  suspect.consider("branch_dropped", "the residual without the block's output",
                   with_zeros_for("b"));
  try_term_factor(suspect, "a", "the residual");
  try_term_factor(suspect, "b", "the block's output");
}

}  // namespace plumbline
