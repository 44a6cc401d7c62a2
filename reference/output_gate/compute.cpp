#include "reference/gated_activation/activation.h"
#include "reference/reference.h"

namespace plumbline::reference {
namespace {

// What is gated, with its budget before any rounding of its own.
Expected gated_values(const OutputGateParams& op, const Request& request) {
  if (!op.weight) {
    const Indices rows = rows_of_tokens(request.tokens, op.x.shape[1]);
    Expected out("out", rows, op.x.shape[1], op.x.width(), request);
    out.value = load_rows(op.x, rows);
    if (request.detail != Detail::value)
      out.variance = request.load_variance("x", rows, op.x.width());
    return out;
  }
  const Op variances = RmsNormParams{.x = request.variance_of("x")};
  Request own = request;
  own.input_variance = &variances;
  return std::move(compute_op(
      RmsNormParams{.x = op.x, .out = op.out, .weight = op.weight, .eps = op.eps}, own)[0]);
}

}  // namespace

template <>
std::vector<Expected> compute(const OutputGateParams& op, const Request& request) {
  Expected out = gated_values(op, request);
  const int64_t copies = op.x.width() / op.gate.width();
  const Matrix gate = load_rows(op.gate, out.rows).replicate(1, copies);
  const Matrix open = gate.unaryExpr(&sigmoid);
  const Matrix factor = op.sigmoid ? open : Matrix(gate * open);
  const Matrix x = std::exchange(out.value, Matrix());
  out.value = x * factor;
  if (request.detail == Detail::value) return only(std::move(out));

  const Format format = request.format();
  const auto variance_at = [&](bool rounds, const Matrix& values) -> Matrix {
    return values.unaryExpr(
        [&](double y) { return rounds ? format.known_rounding_variance(y) : 0; });
  };
  const auto rounded_at = [&](bool rounds, const Matrix& values) -> Matrix {
    return values.unaryExpr([&](double y) { return rounds ? format.nearest(y) : y; });
  };
  const bool rounds_x = op.weight && request.rounds(Rounding::normalised);
  const bool rounds_factor = request.rounds(Rounding::activation);
  const Matrix slope =
      op.sigmoid ? Matrix(open * (1 - open)) : Matrix(open * (1 + gate * (1 - open)));
  const Matrix of_gate =
      x.square() *
      (variance_at(rounds_factor, factor) +
       slope.square() *
           request.load_variance("gate", out.rows, op.gate.width()).replicate(1, copies));
  out.variance = factor.square() * (out.variance + variance_at(rounds_x, x)) + of_gate +
                 16 * kNu * out.value.square();
  out.shared *= factor.square();
  if (copies > 1) out.shared += of_gate;
  // exp magnifies the rounding of its argument.
  out.bound = factor.abs() * out.bound + kU * (4 + 2 * gate.abs() * (1 - open)) * out.value.abs() +
              kSmallestNormal * x.abs() * (1 + gate.abs());
  out.emulated = rounded_at(rounds_x, out.emulated.size() > 0 ? out.emulated : x) *
                 rounded_at(rounds_factor, factor);
  return only(std::move(out));
}

}  // namespace plumbline::reference
