#include "harness/ops/layernorm/parts.h"

namespace plumbline {
namespace {

// Of rows x, their deviations d from the mean, and eps: the rows before the weight and the bias.
using Normalising = std::function<reference::Matrix(const reference::Matrix& x,
                                                    const reference::Matrix& d, double eps)>;

reference::Matrix over_root(const reference::Matrix& rows, const reference::Column& squares) {
  return rows.colwise() / squares.sqrt();
}

// The variant keeps the honest op's budget, and moves its values by the difference.
Mutation normalised_by(const Normalising& wrong) {
  return [wrong](Edit& edit) {
    const auto& op = std::get<LayerNormParams>(edit.op);
    const reference::Matrix x = token_rows(edit, "x");
    const reference::Matrix d = x.colwise() - x.rowwise().mean();
    edit.offsets = wrong(x, d, op.eps) - over_root(d, d.square().rowwise().mean() + op.eps);
    if (op.weight) edit.offsets.rowwise() *= reference::Row(reference::load_all(op.weight));
  };
}

void layernorm_moments(Suspect& suspect, const LayerNormParams& op) {
  using reference::Matrix;
  const auto consider = [&](const char* cause, const char* detail, const Normalising& wrong) {
    suspect.consider(cause, detail, normalised_by(wrong));
  };
  consider("norm_mean_kept", "RMSNorm, which does not subtract the mean",
           [](const Matrix& x, const Matrix&, double eps) {
             return over_root(x, x.square().rowwise().mean() + eps);
           });
  consider("norm_mean_kept", "LayerNorm that divides x, not x less its mean",
           [](const Matrix& x, const Matrix& d, double eps) {
             return over_root(x, d.square().rowwise().mean() + eps);
           });
  consider("ops_swapped", "LayerNorm that adds eps after the square root",
           [](const Matrix&, const Matrix& d, double eps) {
             return over_root(d, (d.square().rowwise().mean().sqrt() + eps).square());
           });
  consider("norm_divisor", "LayerNorm that takes the mean square for the variance",
           [](const Matrix& x, const Matrix& d, double eps) {
             return over_root(d, x.square().rowwise().mean() + eps);
           });
  if (op.x.width() == 1) return;
  consider("norm_divisor", "LayerNorm with the unbiased variance, over N - 1",
           [](const Matrix&, const Matrix& d, double eps) {
             const auto count = static_cast<double>(d.cols() - 1);
             return over_root(d, d.square().rowwise().sum() / count + eps);
           });
}

void layernorm_eps(Suspect& suspect, const LayerNormParams& op) {
  const std::string detail = fmt::format("LayerNorm with eps {{}}; the config says {:.6g}", op.eps);
  for (const double usual : {1e-5, 1e-6, 1e-12}) {
    suspect.consider("norm_eps", fmt::format(fmt::runtime(detail), usual),
                     with_scalar("eps", usual));
  }
  // On rows of one size, some eps gives any factor below 1.
  suspect.fit("norm_eps", detail, {.low = 1e-8, .high = 1, .claim = Claim::doubtful},
              setting("eps"));
}

void layernorm_affine(Suspect& suspect, const LayerNormParams& op) {
  if (op.bias) {
    suspect.consider("bias_dropped", "LayerNorm without its bias", without({"bias"}));
    try_term_factor(suspect, "bias", "the bias");
  }
  if (!op.weight) return;
  suspect.consider("norm_weight_dropped", "LayerNorm without its weight", without({"weight"}));
  suspect.consider("norm_weight_offset", "LayerNorm that multiplies by (w + 1)", [](Edit& edit) {
    rewrite_operand(edit, "weight", [](reference::Matrix& weight) { weight += 1; });
    edit.more_rounding = Rounding::normalised;
  });
  if (!op.bias) return;
  suspect.consider("ops_swapped", "the bias added before the weight", [](Edit& edit) {
    const reference::Matrix weight = reference::load_all(operand(edit.op, "weight"));
    const reference::Matrix moved = reference::load_all(operand(edit.op, "bias")) * (weight - 1);
    edit.offsets = moved.replicate(token_rows(edit, "x").rows(), 1);
  });
}

}  // namespace

void try_layernorm_causes(Suspect& suspect, const LayerNormParams& op) {
  layernorm_eps(suspect, op);
  layernorm_moments(suspect, op);
  layernorm_affine(suspect, op);
}

}  // namespace plumbline
