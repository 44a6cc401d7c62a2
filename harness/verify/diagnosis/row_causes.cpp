// The known wrong variants of the norm, the projection, the gated activation, the add and the
// scale.

#include <fmt/format.h>

#include <utility>

#include "harness/verify/diagnosis/suspect.h"
#include "reference/storage.h"

namespace plumbline {
namespace {

Mutation with_zeros_for(std::string_view input) {
  return [input](Edit& edit) {
    operand(edit.op, input) = edit.storage.allocate(operand(edit.op, input));
  };
}

void norm_eps(Suspect& suspect, const RmsNormParams& op) {
  const auto set_eps = [](Edit& edit, double eps) {
    std::get<RmsNormParams>(edit.op).eps = static_cast<float>(eps);
  };
  suspect.fit("norm_eps", fmt::format("RMSNorm with eps {{}}; the config says {:.6g}", op.eps),
              {.low = 1e-8, .high = 1}, set_eps);
  suspect.consider("norm_eps", "RMSNorm with no eps", [&](Edit& edit) { set_eps(edit, 0); });
}

void norm_weight(Suspect& suspect, const RmsNormParams& op) {
  for (const float offset : {0.0F, 1.0F, -1.0F, 2.0F}) {
    if (offset != op.weight_offset) {
      suspect.consider(
          "norm_weight_offset",
          fmt::format("RMSNorm that multiplies by (w {:+}), not (w {:+})", offset,
                      op.weight_offset),
          [=](Edit& edit) { std::get<RmsNormParams>(edit.op).weight_offset = offset; });
    }
    if (offset == 0) continue;
    // An engine may also add the offset to the stored weight, which rounds it.
    suspect.consider("norm_weight_offset",
                     fmt::format("RMSNorm whose stored weight is (w {:+})", offset),
                     [=](Edit& edit) {
                       auto& norm = std::get<RmsNormParams>(edit.op);
                       const reference::Matrix shifted = reference::load_all(norm.weight) + offset;
                       norm.weight = edit.storage.allocate(norm.weight);
                       norm.weight_offset = 0;
                       reference::store_row(norm.weight, 0, shifted.data());
                     });
  }
  suspect.consider("norm_weight_dropped", "RMSNorm without its weight", [](Edit& edit) {
    with_zeros_for("weight")(edit);
    std::get<RmsNormParams>(edit.op).weight_offset = 1;
  });
}

void norm_dropped(Suspect& suspect) {
  // An eps that swamps the mean square, and a weight that undoes it, leave x as it is.
  suspect.consider("norm_dropped", "no norm at all", [](Edit& edit) {
    with_zeros_for("weight")(edit);
    auto& norm = std::get<RmsNormParams>(edit.op);
    norm.eps = 0x1p100F;
    norm.weight_offset = 0x1p50F;
  });
}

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

}  // namespace

void try_causes(Suspect& suspect, const RmsNormParams& op) {
  norm_eps(suspect, op);
  norm_weight(suspect, op);
  norm_dropped(suspect);
  if (op.residual)
    suspect.consider("residual_dropped", "RMSNorm of x without the residual",
                     with_zeros_for("residual"));
}

void try_causes(Suspect& suspect, const LinearParams& op) {
  if (op.bias) {
    suspect.consider("bias_dropped", "the projection without its bias",
                     [](Edit& edit) { operand(edit.op, "bias") = {}; });
  }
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
}

void try_causes(Suspect& suspect, const ScaleParams& op) {
  const auto scale_of = [](Edit& edit) -> ScaleParams& { return std::get<ScaleParams>(edit.op); };
  if (op.softcap > 0) {
    suspect.consider("softcap_ignored", "the values without their soft-cap",
                     [&](Edit& edit) { scale_of(edit).softcap = 0; });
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
}

}  // namespace plumbline
