#include "harness/ops/rmsnorm/parts.h"

namespace plumbline {
namespace {

reference::Matrix norm_input(const Edit& edit) {
  reference::Matrix h = token_rows(edit, "x");
  if (operand(edit.op, "residual")) h += token_rows(edit, "residual");
  return h;
}

// Divides each row by what `divisors` gives for it, not by sqrt(mean square + eps).
void divide_rows_by(
    Edit& edit,
    const std::function<reference::Column(const reference::Matrix&, double)>& divisors) {
  const double eps = std::get<RmsNormParams>(edit.op).eps;
  const reference::Matrix h = norm_input(edit);
  edit.factors = (h.square().rowwise().mean() + eps).sqrt() / divisors(h, eps);
}

void norm_divisor(Suspect& suspect, const RmsNormParams& op) {
  using reference::Column;
  using reference::Matrix;
  const auto consider = [&](const char* cause, const char* detail,
                            const std::function<Column(const Matrix&, double)>& divisors) {
    suspect.consider(cause, detail, [&](Edit& edit) { divide_rows_by(edit, divisors); });
  };
  const int64_t width = op.x.width();
  consider("ops_swapped", "RMSNorm that adds eps after the square root",
           [](const Matrix& h, double eps) -> Column {
             return h.square().rowwise().mean().sqrt() + eps;
           });
  if (width == 1) return;
  consider("norm_divisor", "RMSNorm that divides the sum of squares by N - 1",
           [](const Matrix& h, double eps) -> Column {
             return (h.square().rowwise().sum() / static_cast<double>(h.cols() - 1) + eps).sqrt();
           });
  consider("norm_divisor", "RMSNorm that takes the sum of squares for their mean",
           [](const Matrix& h, double eps) -> Column {
             return (h.square().rowwise().sum() + eps).sqrt();
           });
  consider("norm_divisor", "RMSNorm that takes the variance for the mean square",
           [](const Matrix& h, double eps) -> Column {
             return (h.square().rowwise().mean() - h.rowwise().mean().square() + eps).sqrt();
           });
  consider("norm_divisor", "RMSNorm without the square root",
           [](const Matrix& h, double eps) -> Column { return h.square().rowwise().mean() + eps; });
  if (op.x.rank == 3) {
    consider("norm_divisor", "RMSNorm over all heads together",
             [heads = op.x.shape[1]](const Matrix& h, double eps) {
               Column divisors(h.rows());
               for (int64_t row = 0; row < h.rows(); ++row)
                 divisors(row) =
                     std::sqrt(h.middleRows(row - row % heads, heads).square().mean() + eps);
               return divisors;
             });
  }
  for (const bool over_all : {true, false}) {
    suspect.fit("sum_cut_short",
                fmt::format("a {} of squares without the last {{}} of its {} terms",
                            over_all ? "sum" : "mean", width),
                {.low = 1, .high = static_cast<double>(width - 1), .integer = true},
                [=](Edit& edit, double count) {
                  divide_rows_by(edit, [=](const Matrix& h, double eps) -> Column {
                    const int64_t kept =
                        std::max<int64_t>(h.cols() - static_cast<int64_t>(count), 1);
                    const auto terms = static_cast<double>(over_all ? h.cols() : kept);
                    return (h.leftCols(kept).square().rowwise().sum() / terms + eps).sqrt();
                  });
                });
  }
}

void norm_eps(Suspect& suspect, const RmsNormParams& op) {
  const std::string detail = fmt::format("RMSNorm with eps {{}}; the config says {:.6g}", op.eps);
  for (const double usual : {1e-5, 1e-6}) {
    suspect.consider("norm_eps", fmt::format(fmt::runtime(detail), usual),
                     with_scalar("eps", usual));
  }
  suspect.consider("norm_eps", "RMSNorm with no eps", with_scalar("eps", 0));
  // On rows of one size, some eps gives any factor below 1.
  suspect.fit("norm_eps", detail, {.low = 1e-8, .high = 1, .claim = Claim::doubtful},
              setting("eps"));
}

void norm_weight(Suspect& suspect, const RmsNormParams& op) {
  for (const float offset : {0.0F, 1.0F, -1.0F, 2.0F}) {
    if (offset != op.weight_offset) {
      suspect.consider("norm_weight_offset",
                       fmt::format("RMSNorm that multiplies by (w {:+}), not (w {:+})", offset,
                                   op.weight_offset),
                       with_scalar("weight_offset", offset));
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

void order_of_norm_steps(Suspect& suspect, const RmsNormParams& op) {
  using reference::Column;
  using reference::Matrix;
  suspect.consider("ops_swapped", "the weight applied before the norm", [](Edit& edit) {
    const auto& norm = std::get<RmsNormParams>(edit.op);
    const reference::Row weight = reference::load_all(norm.weight) + norm.weight_offset;
    divide_rows_by(edit, [&](const Matrix& h, double eps) -> Column {
      return ((h.rowwise() * weight).square().rowwise().mean() + eps).sqrt();
    });
    edit.rounds_before_factors = true;
    edit.more_rounding = Rounding::normalised;
  });
  suspect.consider("norm_mean_subtracted", "LayerNorm, which subtracts the mean", [](Edit& edit) {
    const Column means = norm_input(edit).rowwise().mean();
    rewrite_token_rows(edit, "x", [&](Matrix& x) { x.colwise() -= means; });
  });
  if (!op.residual) return;
  suspect.consider("residual_dropped", "RMSNorm of x without the residual",
                   with_zeros_for("residual"));
  try_term_factor(suspect, "residual", "the residual");
  try_term_factor(suspect, "x", "the block's output");
}

}  // namespace

void try_rmsnorm_causes(Suspect& suspect, const RmsNormParams& op) {
  norm_eps(suspect, op);
  norm_divisor(suspect, op);
  norm_weight(suspect, op);
  norm_dropped(suspect);
  order_of_norm_steps(suspect, op);
}

}  // namespace plumbline
