#include "reference/reference.h"

namespace plumbline::reference {

template <>
std::vector<Expected> compute(const ScaleParams& op, const Request& request) {
  const int64_t width = op.out.width();
  Row weight = Row::Ones(width);
  if (op.weight) weight = load_all(op.weight).replicate(1, width / op.weight.elements());
  const double factor = op.factor;
  const double cap = op.softcap;
  const Matrix weighted = load_rows(op.x, request.tokens).rowwise() * weight;
  const Matrix scaled = weighted * factor;
  Expected out("out", request.tokens, 1, width, request);
  out.value = cap > 0 ? Matrix(cap * (scaled / cap).tanh()) : scaled;
  if (request.detail == Detail::value) return only(std::move(out));

  const Format format = request.format();
  const bool eager = request.rounds(Rounding::scale_steps);
  const auto step_variance = [&](const Matrix& step) -> Matrix {
    return step.unaryExpr([&](double x) { return eager ? format.known_rounding_variance(x) : 0; });
  };
  out.variance =
      request.load_variance("x", request.tokens, width).rowwise() * (weight * factor).square();
  out.variance += kNu * scaled.square();
  if (op.weight && factor != 1) out.variance += square(factor) * step_variance(weighted);
  // A factor that is rounded, or folded into the weight, moves every element the same way. The
  // bound is twice that shift, which an honest result shows in full.
  const double shift =
      kU + (eager && factor != 0 ? std::abs(format.round(factor) / factor - 1) : 0);
  out.bound = 2 * shift * scaled.abs();
  if (cap == 0) return only(std::move(out));

  if (op.weight || factor != 1) out.variance += step_variance(scaled);
  const Matrix slope = 1 - (out.value / cap).square();
  out.variance = slope.square() * (out.variance + square(cap) * step_variance(scaled / cap)) +
                 square(cap) * step_variance(out.value / cap);
  // A tanh made of exp has an absolute error.
  out.bound = slope * out.bound + 4 * kU * cap;
  return only(std::move(out));
}

}  // namespace plumbline::reference
