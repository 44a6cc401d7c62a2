#include "reference/gradient_rows.h"
#include "reference/reference.h"
#include "reference/rmsnorm/reciprocal_rms.h"

namespace plumbline::reference {
namespace {

// A row as the forward op normalised it, and the relative error of the factor that did so.
struct NormalisedRow {
  double factor = 1;
  Row n;
  double variance = 0;
  double bound = 0;

  NormalisedRow(const Row& x, double eps, const Request& request) {
    const auto width = static_cast<double>(x.size());
    const double total = x.square().sum() + width * eps;
    if (total > 0) factor = std::sqrt(width / total);
    n = x * factor;
    if (request.detail == Detail::value) return;
    variance = reciprocal_rms_variance(width);
    bound = reciprocal_rms_bound(x.square(), total, request);
  }
};

Row rounded_row(const Row& row, const Format& format) {
  return row.unaryExpr([&](double x) { return format.round(x); });
}

Row rounding_variances(const Row& row, const Format& format) {
  return row.unaryExpr([&](double x) { return format.known_rounding_variance(x); });
}

void norm_input_gradient(const RmsNormBackwardParams& op, const Request& request, const Row& weight,
                         int64_t row, Expected& dx) {
  const std::span<const int64_t> source(&dx.rows[row], 1);
  const NormalisedRow x(load_rows(op.x, source), op.eps, request);
  const Row g = Row(load_rows(op.dout, source)) * weight;
  const Row passing = op.dsum ? Row(load_rows(op.dsum, source)) : Row(Row::Zero(g.size()));
  const auto through_norm = [&](const Row& gradient) -> Row {
    return x.factor * (gradient - x.n * (gradient * x.n).mean());
  };
  const Row own = through_norm(g);
  dx.value.row(row) = own + passing;
  if (request.detail == Detail::value) return;

  // dx = direct - along * mean, where the factor enters the first once and the second three times.
  const Format format = request.format();
  const auto width = static_cast<double>(g.size());
  const Row terms = g * x.n;
  const double mean = terms.mean();
  const Row direct = x.factor * g;
  const Row along = x.factor * x.n;
  const Row by_factor = direct - 3 * along * mean;
  double mean_variance = kNu * (width + 8) * (square(mean) + terms.square().mean() / width);
  Row variance = 8 * kNu * (direct.square() + (along * mean).square() + passing.square());
  Row emulated = own;
  if (request.rounds(Rounding::normalised)) {
    const Row g_variance = rounding_variances(g, format);
    const Row n_variance = rounding_variances(x.n, format);
    variance += square(x.factor) * (g_variance + square(mean) * n_variance);
    mean_variance += (x.n.square() * g_variance + g.square() * n_variance).mean() / width +
                     square(format.roundoff * mean);
    emulated = through_norm(rounded_row(g, format));
  }
  if (op.dsum && request.rounds(Rounding::residual_sum)) {
    variance += rounding_variances(emulated, format);
    emulated = rounded_row(emulated, format);
  }
  dx.shared.row(row) = x.variance * by_factor.square() + mean_variance * along.square();
  dx.variance.row(row) = dx.shared.row(row) + variance;
  dx.bound.row(row) = x.bound * by_factor.abs() + coherent_sum_error(terms) / width * along.abs();
  dx.emulated.row(row) = emulated + passing;
}

// A sum over all of the op's rows, which are read one at a time.
void norm_weight_gradient(const RmsNormBackwardParams& op, const Request& request,
                          Expected& dweight) {
  const Format format = request.format();
  const bool budget = request.detail != Detail::value;
  const bool rounds = request.rounds(Rounding::normalised);
  Row sum = Row::Zero(op.x.width());
  Row emulated = sum, sizes = sum, squares = sum, largest = sum, variance = sum, bound = sum;
  double factor_variance = 0;
  for (int64_t row = 0; row < op.x.rows(); ++row) {
    const NormalisedRow x(load_rows(op.x, {&row, 1}), op.eps, request);
    const Row dout = load_rows(op.dout, {&row, 1});
    const Row terms = dout * x.n;
    sum += terms;
    if (!budget) continue;
    sizes += terms.abs();
    squares += terms.square();
    largest = largest.max(sum.abs());
    bound += (x.bound + turned_roundings_bound(x.n, x.bound, request)) * terms.abs();
    factor_variance = x.variance;
    if (!rounds) continue;
    variance += dout.square() * rounding_variances(x.n, format) + rounding_variances(terms, format);
    emulated += rounded_row(dout * rounded_row(x.n, format), format);
  }
  dweight.value = sum;
  if (!budget) return;

  // Near 1 where the terms have one sign, as repeated rows give, whose roundings are alike.
  const Row coherence = (sum / sizes.max(kSmallestNormal)).square();
  const auto count = static_cast<double>(op.x.rows());
  if (rounds) {
    variance += square(format.roundoff) * coherence * sum.square() + (emulated - sum).square() / 4;
    dweight.emulated = emulated;
  }
  if (request.rounds(Rounding::partial_sums))
    variance += square(format.roundoff) / 3 * (squares + 2 * largest.square());
  dweight.shared = factor_variance * (squares + sum.square());
  dweight.variance = dweight.shared + variance + kNu * (count + 8) * (squares + sum.square());
  dweight.bound = bound + kU * count / 4 * coherence * sum.abs();
}

}  // namespace

template <>
std::vector<Expected> compute(const RmsNormBackwardParams& op, const Request& request) {
  const int64_t heads = op.x.rank == 3 ? op.x.shape[1] : 1;
  const Row weight = load_all(op.weight) + op.weight_offset;
  Expected dx("dx", rows_of_tokens(request.tokens, heads), heads, op.x.width(), request);
  if (request.detail != Detail::value) dx.emulated.resizeLike(dx.value);
#pragma omp parallel for if (dx.value.size() > 1 << 15)
  for (int64_t row = 0; row < dx.value.rows(); ++row)
    norm_input_gradient(op, request, weight, row, dx);

  Expected dweight("dweight", own_tokens(request.tokens, op.x.shape[0], 1), 1, op.x.width(),
                   request);
  dweight.own_token_count = 1;
  if (!dweight.rows.empty()) norm_weight_gradient(op, request, dweight);
  std::vector<Expected> outputs;
  outputs.push_back(std::move(dx));
  outputs.push_back(std::move(dweight));
  return outputs;
}

}  // namespace plumbline::reference
