#include "harness/ops/gated_delta/parts.h"
#include "reference/gated_delta/rule.h"

namespace plumbline {
namespace {

using reference::Matrix;

GatedDeltaParams& delta_of(Edit& edit) { return std::get<GatedDeltaParams>(edit.op); }

// Of every token and head, as the rule uses them; the values have a row for each of those.
struct RuleInputs {
  Matrix log_decays, betas, values;
};

Mutation with_inputs(const std::function<void(RuleInputs&)>& change) {
  return [=](Edit& edit) {
    GatedDeltaParams& op = delta_of(edit);
    const int64_t heads = op.v.shape[2];
    RuleInputs inputs{Matrix(op.decay.rows(), heads), Matrix(op.decay.rows(), heads),
                      reference::load_all(op.v)};
    for (int64_t i = 0; i < inputs.betas.size(); ++i) {
      const reference::DeltaGates gates = reference::delta_gates(op, i / heads, i % heads);
      inputs.log_decays(i) = gates.log_decay;
      inputs.betas(i) = gates.beta;
    }
    change(inputs);
    op.log_rates = op.decay_bias = {};
    rewrite_operand(edit, "decay", [&](Matrix& rows) { rows = inputs.log_decays; });
    rewrite_operand(edit, "beta", [&](Matrix& rows) { rows = inputs.betas; });
    rewrite_operand(edit, "v", [&](Matrix& rows) { rows = inputs.values; });
  };
}

// The write is beta (v - share * prediction).
void weigh_predictions(RuleInputs& inputs, const Matrix& shares) {
  inputs.betas *= shares;
  inputs.values.colwise() /= reference::Column(shares.reshaped<Eigen::RowMajor>());
}

void delta_state(Suspect& suspect, const GatedDeltaParams& op) {
  constexpr double kWipes = -200;
  try_state_causes(suspect);
  const int64_t tokens = op.q.shape[1];
  for (int64_t chunk = 16; chunk < std::min<int64_t>(tokens, 257); chunk *= 2) {
    suspect.consider("state_lost",
                     fmt::format("a state that is lost after each chunk of {} tokens", chunk),
                     with_inputs([=](RuleInputs& inputs) {
                       for (int64_t row = 0; row < inputs.log_decays.rows(); ++row) {
                         if (row % tokens > 0 && row % tokens % chunk == 0)
                           inputs.log_decays.row(row) = kWipes;
                       }
                     }));
  }
  if (!op.state || op.q.width() != op.v.width()) return;
  suspect.consider("state_layout", "a state read as [V, K], not [K, V]", [](Edit& edit) {
    rewrite_operand(edit, "state", [](Matrix& rows) {
      for (int64_t first = 0; first < rows.rows(); first += rows.cols())
        rows.middleRows(first, rows.cols()).transposeInPlace();
    });
  });
}

void delta_norms(Suspect& suspect, const GatedDeltaParams& op) {
  suspect.consider(
      "delta_norm",
      op.normalise ? "q and k as they come, not normalised" : "q and k normalised again",
      with_scalar("normalise", !op.normalise));
  if (!op.normalise) return;
  const auto consider = [&](const std::string& detail, std::vector<std::string_view> inputs,
                            double eps) {
    suspect.consider("delta_norm", detail, [&](Edit& edit) {
      delta_of(edit).normalise = false;
      for (const std::string_view input : inputs)
        rewrite_operand(edit, input, [&](Matrix& rows) {
          rows.colwise() /= reference::Column((rows.square().rowwise().sum() + eps).sqrt());
        });
    });
  };
  consider("q not normalised", {"k"}, GatedDeltaParams::kNormEps);
  for (const double eps :
       {1e-24, 1e-12, 1e-5, GatedDeltaParams::kNormEps * static_cast<double>(op.q.width())})
    consider(fmt::format("q and k normalised with eps {:.3g}, not 1e-06", eps), {"q", "k"}, eps);
}

void delta_gates(Suspect& suspect, const GatedDeltaParams& op) {
  suspect.consider("delta_decay", "a state that does not decay",
                   with_inputs([](RuleInputs& inputs) { inputs.log_decays = 0; }));
  suspect.consider("delta_decay", "a prediction from the state before its decay",
                   with_inputs([](RuleInputs& inputs) {
                     weigh_predictions(inputs, (-inputs.log_decays).min(200).exp());
                   }));
  suspect.fit("delta_decay", "a log decay {} times as large", {.low = 1.0 / 16, .high = 16},
              [](Edit& edit, double factor) {
                with_inputs([=](RuleInputs& inputs) { inputs.log_decays *= factor; })(edit);
              });
  suspect.consider("delta_beta", "writes without beta",
                   with_inputs([](RuleInputs& inputs) { inputs.betas = 1; }));
  suspect.consider("delta_correction", "writes of beta v, with no prediction subtracted",
                   with_inputs([](RuleInputs& inputs) {
                     weigh_predictions(
                         inputs, Matrix::Constant(inputs.betas.rows(), inputs.betas.cols(), 1e-12));
                   }));
  if (!op.log_rates) return;
  suspect.consider("delta_decay", "a decay without its bias", with_zeros_for("decay_bias"));
  suspect.consider("delta_decay", "a decay without its rates", with_zeros_for("log_rates"));
  suspect.consider("delta_beta", "beta without its sigmoid", with_inputs([&](RuleInputs& inputs) {
                     inputs.betas = reference::load_all(op.beta);
                   }));
  suspect.consider("wrong_input", "the two gates' projections swapped",
                   [](Edit& edit) { std::swap(delta_of(edit).decay, delta_of(edit).beta); });
}

}  // namespace

void tile_key_heads(GatedDeltaParams& op, HostTensors& storage) {
  const int64_t heads = op.v.shape[2];
  for (TensorView* tensor : {&op.q, &op.k}) {
    const auto [batch, tokens, key_heads, dim] = tensor->shape;
    const TensorView tiled = storage.allocate(tensor->dtype, {batch, tokens, heads, dim});
    for (int64_t first = 0; first < heads; first += key_heads)
      reference::convert(*tensor, tiled.slice(2, first, key_heads));
    *tensor = tiled;
  }
}

void try_delta_causes(Suspect& suspect, const GatedDeltaParams& op) {
  delta_state(suspect, op);
  delta_norms(suspect, op);
  delta_gates(suspect, op);
  const int64_t key_heads = op.q.shape[2];
  if (key_heads == 1 || key_heads == op.v.shape[2]) return;
  suspect.consider("gqa_head_map",
                   fmt::format("value head h reading key head h % {}, not h / {}", key_heads,
                               op.v.shape[2] / key_heads),
                   [](Edit& edit) { tile_key_heads(delta_of(edit), edit.storage); });
}

}  // namespace plumbline
