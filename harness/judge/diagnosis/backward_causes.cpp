// The known wrong variants of the backward ops.

#include <fmt/format.h>

#include <numbers>

#include "harness/judge/diagnosis/suspect.h"
#include "reference/storage.h"

namespace plumbline {
namespace {

using reference::Matrix;

// Replaces an input by a copy in which `change` has edited each row.
void rewrite_input(Edit& edit, std::string_view input,
                   const std::function<void(int64_t row, Matrix& values)>& change) {
  TensorView& view = operand(edit.op, input);
  if (!view) return;
  const TensorView copy =
      edit.storage.allocate(DType::f32, {view.dims().begin(), view.dims().end()});
  for (int64_t row = 0; row < view.rows(); ++row) {
    Matrix values = reference::load_rows(view, {&row, 1});
    change(row, values);
    reference::store_row(copy, row, values.data());
  }
  view = copy;
}

Mutation with_scaled(std::string_view input, double factor) {
  return [=](Edit& edit) {
    rewrite_input(edit, input, [=](int64_t, Matrix& values) { values *= factor; });
  };
}

void gradient_scale(Suspect& suspect, const std::vector<std::string_view>& incoming) {
  suspect.fit("gradient_scale", "{} times the right gradient", {.low = 1.0 / 256, .high = 256},
              [&](Edit& edit, double factor) {
                for (const std::string_view input : incoming) with_scaled(input, factor)(edit);
              });
}

// For the gradient of a weight, which sums over the tokens.
void last_tokens_dropped(Suspect& suspect, const TensorView& dout) {
  const int64_t tokens = dout.shape[0];
  const OutputSample* sample = suspect.evidence().sample();
  if (sample == nullptr || sample->honest.operand == "dx") return;
  suspect.fit("sum_cut_short", fmt::format("a sum without the last {{}} of its {} tokens", tokens),
              {.low = 1, .high = static_cast<double>(tokens - 1), .integer = true},
              [&](Edit& edit, double count) {
                const int64_t end = (tokens - static_cast<int64_t>(count)) * (dout.rows() / tokens);
                rewrite_input(edit, "dout", [=](int64_t row, Matrix& values) {
                  if (row >= end) values = 0;
                });
              });
}

void group_sum(Suspect& suspect, const AttentionBackwardParams& op) {
  const int64_t group = op.q.shape[2] / op.k.shape[2];
  if (group == 1) return;
  for (const int64_t kept : {int64_t{0}, group - 1}) {
    suspect.consider("gqa_group_sum",
                     fmt::format("the gradient from the {} query head of each group alone",
                                 kept == 0 ? "first" : "last"),
                     [=](Edit& edit) {
                       rewrite_input(edit, "dout", [=](int64_t row, Matrix& values) {
                         if (row % group != kept) values = 0;
                       });
                     });
  }
  suspect.consider("gqa_group_sum", "the mean over each group's query heads, not their sum",
                   with_scaled("dout", 1 / static_cast<double>(group)));
}

// What the norm's own term takes from dx, added back as a gradient that passes by.
void without_norm_term(Edit& edit) {
  auto& op = std::get<RmsNormBackwardParams>(edit.op);
  const Matrix weight = reference::load_all(op.weight) + op.weight_offset;
  const bool passes = static_cast<bool>(op.dsum);
  if (!passes) op.dsum = op.x;
  rewrite_input(edit, "dsum", [&](int64_t row, Matrix& values) {
    const Matrix x = reference::load_rows(op.x, {&row, 1});
    const Matrix g = reference::load_rows(op.dout, {&row, 1}) * weight;
    values =
        values * (passes ? 1 : 0) + x * (g * x).mean() * std::pow(x.square().mean() + op.eps, -1.5);
  });
}

}  // namespace

void try_causes(Suspect& suspect, const AttentionBackwardParams& op) {
  const auto changing = [](void (*change)(AttentionBackwardParams&)) {
    return [=](Edit& edit) { change(std::get<AttentionBackwardParams>(edit.op)); };
  };
  group_sum(suspect, op);
  suspect.consider("softmax_term_dropped", "a softmax gradient without the term dout.out",
                   with_scaled("out", 0));
  suspect.consider("attention_scale", "dq and dk without the scale",
                   with_scaled("dout", 1 / op.scale));
  for (const double factor : {std::numbers::log2e, std::numbers::ln2})
    suspect.consider("lse_base", "a log-sum-exp taken in the wrong base",
                     with_scaled("lse", factor));
  if (op.causal) {
    suspect.consider("causal_mask", "a backward pass with no causal mask",
                     changing([](AttentionBackwardParams& p) { p.causal = false; }));
  }
  if (op.window > 0) {
    suspect.consider("sliding_window", "a backward pass without its window",
                     changing([](AttentionBackwardParams& p) { p.window = 0; }));
  }
  for (const int64_t near : {op.window - 1, op.window + 1}) {
    if (op.window == 0 || near == 0) continue;
    suspect.consider("sliding_window", fmt::format("a window of {} keys, not {}", near, op.window),
                     [=](Edit& edit) { std::get<AttentionBackwardParams>(edit.op).window = near; });
  }
  if (op.kv_starts) {
    suspect.consider("padding_ignored", "a backward pass that sees the left padding",
                     changing([](AttentionBackwardParams& p) { p.kv_starts = {}; }));
  }
  suspect.fit("attention_scale",
              fmt::format("a backward pass with {{}} times the scale of {:.6g}", op.scale),
              {.low = 1.0 / 64, .high = 64}, [](Edit& edit, double factor) {
                std::get<AttentionBackwardParams>(edit.op).scale *= static_cast<float>(factor);
              });
  if (op.softcap > 0) {
    suspect.consider("softcap_ignored", "a backward pass without its soft-cap",
                     changing([](AttentionBackwardParams& p) { p.softcap = 0; }));
  }
  gradient_scale(suspect, {"dout"});
}

void try_causes(Suspect& suspect, const RopeBackwardParams&) {
  suspect.consider("rope_reversed", "a gradient turned the same way as the forward pass",
                   with_scaled("inv_freq", -1));
  suspect.consider("rope_skipped", "a gradient that is not turned at all",
                   with_scaled("inv_freq", 0));
  suspect.consider("rope_interleaved", "a gradient turned with the other pairing of channels",
                   [](Edit& edit) { std::get<RopeBackwardParams>(edit.op).interleaved ^= true; });
  gradient_scale(suspect, {"dq_out", "dk_out"});
}

void try_causes(Suspect& suspect, const RmsNormBackwardParams& op) {
  suspect.consider("norm_term_dropped", "a gradient that takes the root mean square for a constant",
                   without_norm_term);
  suspect.consider("norm_weight_dropped", "a gradient without the norm's weight", [](Edit& edit) {
    with_scaled("weight", 0)(edit);
    std::get<RmsNormBackwardParams>(edit.op).weight_offset = 1;
  });
  suspect.consider("norm_weight_offset",
                   op.weight_offset == 0 ? "a gradient through (w + 1), not w"
                                         : "a gradient without the weight's offset",
                   [](Edit& edit) {
                     float& offset = std::get<RmsNormBackwardParams>(edit.op).weight_offset;
                     offset = offset == 0 ? 1 : 0;
                   });
  if (op.dsum) {
    suspect.consider("residual_dropped", "a gradient without the residual's share",
                     [](Edit& edit) { operand(edit.op, "dsum") = {}; });
  }
  suspect.fit("norm_eps", fmt::format("a gradient with eps {{}}, not {:.6g}", op.eps),
              {.low = 1e-8, .high = 1, .claim = Claim::doubtful}, [](Edit& edit, double eps) {
                std::get<RmsNormBackwardParams>(edit.op).eps = static_cast<float>(eps);
              });
  last_tokens_dropped(suspect, op.dout);
  gradient_scale(suspect, {"dout"});
}

void try_causes(Suspect& suspect, const LinearBackwardParams& op) {
  last_tokens_dropped(suspect, op.dout);
  gradient_scale(suspect, {"dout"});
}

void try_causes(Suspect& suspect, const GatedActivationBackwardParams&) {
  for (const Activation other :
       {Activation::silu, Activation::gelu_tanh, Activation::gelu_erf, Activation::relu}) {
    suspect.consider("activation", "the gradient of another activation", [=](Edit& edit) {
      std::get<GatedActivationBackwardParams>(edit.op).activation = other;
    });
  }
  gradient_scale(suspect, {"dout"});
}

}  // namespace plumbline
