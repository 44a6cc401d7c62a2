#include "reference/reference.h"
#include "reference/rmsnorm/reciprocal_rms.h"

namespace plumbline::reference {
namespace {

Row normalise(const Row& h, double eps) {
  const double mean_square = h.square().mean() + eps;
  return mean_square > 0 ? Row(h / std::sqrt(mean_square)) : h;
}

void add_rmsnorm_budget(const RmsNormParams& op, const Request& request, const Row& h,
                        Row h_variance, const Row& weight, Expected& out, int64_t row) {
  const Format format = request.format();
  const auto round = [&](double x) { return format.nearest(x); };
  const auto rounding_variance = [&](double x) { return format.known_rounding_variance(x); };
  const auto width = static_cast<double>(h.size());
  const Row r = out.value.row(row);
  const double total = std::max(h.square().sum() + width * op.eps, kSmallestNormal);
  const bool rounds_sum = op.residual && request.rounds(Rounding::residual_sum);
  if (rounds_sum) h_variance += h.unaryExpr(rounding_variance);

  out.shared.row(row) = r.square() * (reciprocal_rms_variance(width) +
                                      (h.square() * h_variance).sum() / square(total));
  out.variance.row(row) =
      out.shared.row(row) + 4 * kNu * r.square() + weight.square() * h_variance * (width / total);

  Row emulated = normalise(rounds_sum ? Row(h.unaryExpr(round)) : h, op.eps);
  const double bound = reciprocal_rms_bound(h.square(), total, request);
  out.bound.row(row) = r.abs() * (bound + turned_roundings_bound(emulated, bound, request));
  if (request.rounds(Rounding::normalised)) {
    out.variance.row(row) += weight.square() * emulated.unaryExpr(rounding_variance);
    emulated = emulated.unaryExpr(round);
  }
  out.emulated.row(row) = emulated * weight;
}

}  // namespace

template <>
std::vector<Expected> compute(const RmsNormParams& op, const Request& request) {
  const int64_t heads = op.x.rank == 3 ? op.x.shape[1] : 1;
  const int64_t width = op.x.width();
  const Indices rows = rows_of_tokens(request.tokens, heads);
  const Row weight = load_all(op.weight) + op.weight_offset;
  Matrix h = load_rows(op.x, rows);
  if (op.residual) h += load_rows(op.residual, rows);

  std::vector<Expected> outputs;
  Expected& out = outputs.emplace_back("out", rows, heads, width, request);
  for (int64_t row = 0; row < h.rows(); ++row) {
    out.value.row(row) = normalise(h.row(row), op.eps) * weight;
  }
  if (request.detail != Detail::value) {
    const Matrix x_variance = request.load_variance("x", rows, width);
    out.emulated.resizeLike(h);
#pragma omp parallel for if (h.size() > 1 << 15)
    for (int64_t row = 0; row < h.rows(); ++row) {
      add_rmsnorm_budget(op, request, h.row(row), x_variance.row(row), weight, out, row);
    }
  }
  if (op.sum) {
    Expected& sum = outputs.emplace_back("sum", rows, heads, width, request);
    sum.value = h;
    if (op.sum.dtype == DType::f32) sum.grid.compute = Format::of(DType::f32);
  }
  return outputs;
}

}  // namespace plumbline::reference
