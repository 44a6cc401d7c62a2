#include "reference/gradient_rows.h"
#include "reference/reference.h"

namespace plumbline::reference {

template <>
std::vector<Expected> compute(const ScaleBackwardParams& op, const Request& request) {
  const ScaleParams times_factor{.x = op.dout, .out = op.dx, .factor = op.factor};
  Expected out = renamed(std::move(compute_op(times_factor, request)[0]), "dx");
  if (op.softcap == 0) return only(std::move(out));

  const Matrix scaled = out.value;
  const Matrix argument = load_rows(op.x, request.tokens) * op.factor / op.softcap;
  const Matrix tanh = argument.tanh();
  const Matrix slope = argument.cosh().square().inverse();
  out.value *= slope;
  if (request.detail == Detail::value) return only(std::move(out));

  // 1 - tanh^2 cancels, so the error of the tanh counts in full where the slope is small. Autograd
  // takes it from the forward pass, rounded, and also rounds the gradient after each step.
  const bool eager = request.rounds(Rounding::scale_steps);
  const Format format = eager ? request.format() : Format::of(DType::f32);
  const double step = square(format.roundoff) / 3;
  const Matrix sensitivity = 2 * (slope * tanh * argument).abs();
  const Matrix of_tanh = tanh.unaryExpr([&](double t) {
    return std::min(format.known_rounding_variance(t), square(1 - std::abs(t)));
  });
  out.variance = slope.square() * out.variance + 3 * step * out.value.square() +
                 scaled.square() * (4 * tanh.square() * of_tanh + 2 * step * sensitivity.square());
  const double shift = op.factor == 0 ? 0 : std::abs(format.round(op.factor) / op.factor - 1);
  out.bound = slope * out.bound + scaled.abs() * (10 * kU + 2 * shift * sensitivity);
  if (!eager) return only(std::move(out));

  out.variance += scaled.square() * tanh.unaryExpr([&](double t) {
    return std::min(format.rounding_variance(t * t), square(1 - t * t));
  });
  // Its steps before the factor may be subnormal.
  out.variance += square(op.factor * format.smallest_gap) / 12 * (1 + 2 / square(op.softcap));
  // Once the tanh rounds to 1, the whole slope is lost.
  out.bound += (1 - tanh.abs() < format.roundoff).select(out.value.abs(), 0);
  out.slope_floor = format.roundoff / 2;
  return only(std::move(out));
}

}  // namespace plumbline::reference
