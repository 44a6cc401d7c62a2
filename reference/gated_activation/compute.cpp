#include <numbers>

#include "reference/gated_activation/activation.h"
#include "reference/long_sums.h"
#include "reference/reference.h"
#include "reference/requantise.h"

namespace plumbline::reference {

double activate(Activation activation, double g) {
  switch (activation) {
    case Activation::silu:
      return g * sigmoid(g);
    case Activation::gelu_tanh:
      return g * sigmoid(2 * std::sqrt(2 / std::numbers::pi) * (g + 0.044715 * g * g * g));
    case Activation::gelu_erf:
      return g * std::erfc(-g / std::numbers::sqrt2) / 2;
    case Activation::relu:
      return std::max(g, 0.0);
  }
  return 0;
}

double activation_bound(Activation activation, double g, double s) {
  // exp magnifies the rounding of its argument, and overflows where the true result is tiny.
  if (activation == Activation::silu) {
    return kU * (2 + std::abs(g) * sigmoid(-g)) * std::abs(s) + 2 * kSmallestNormal * std::abs(g);
  }
  // 1 + erf and 1 + tanh cancel for negative g.
  return activation == Activation::relu ? 0 : 4 * kU * std::abs(g);
}

GateError stepwise_gate_error(Activation activation, double g, double s, const Format& format) {
  if (activation == Activation::relu || g == 0) return {};
  constexpr double kApproximation = 8 * kU;  // of a polynomial or rational sigmoid in fp32
  const double u = format.roundoff;
  const double open = s / g;
  const double shut = 1 - open;
  // exp, 1 + exp and the reciprocal. In 1 + tanh and 1 + erf, a small gate has the last place of 1;
  // a gate near 1 becomes 1.
  GateError error{.variance = square(u * open) / 3 * (2 + square(shut)),
                  .bound = kApproximation + (g < 0 ? std::min(open, u / 4) : lost_part(shut, u))};
  if (activation != Activation::silu && open > 0 && shut > 0) {
    // Up to four roundings on the way to GELU's argument, and its constants may be rounded too.
    const double by_argument = u * open * shut * std::abs(std::log(open / shut));
    error.variance += 4 * square(by_argument) / 3;
    error.bound += by_argument / 2;
  }
  return error;
}

namespace {

constexpr double kSteepestSlope = 1.13;  // of any of the activations

// As ggml looks GELU up: by its argument in fp16, inside +-10. The entries were computed in fp32.
Inexact from_table(const GatedActivationParams& op, const Request& request, Inexact argument) {
  const Quantiser& half = *quantiser_of(Rounding::input_fp16);
  const Matrix gate = argument.value;
  requantise(half, request, argument);
  Inexact entry{argument.value.unaryExpr([&](double g) { return activate(op.activation, g); }),
                (kU * gate).square()};
  if (argument.variance.size() > 0) entry.variance += square(kSteepestSlope) * argument.variance;
  requantise(half, request, entry);
  entry.value = (gate >= 10).select(gate, entry.value);
  return entry;
}

bool rounds_steps(const GatedActivationParams& op, const Request& request) {
  return request.rounds(Rounding::activation_steps) && op.activation != Activation::relu;
}

// Fills in a row of `out`.
void gate_row(const GatedActivationParams& op, const Request& request, int64_t row, Expected& out) {
  const Indices token = {request.tokens[row]};
  const Matrix gate = load_rows(op.gate, token);
  const Matrix up = op.up ? load_rows(op.up, token) : Matrix(Matrix::Ones(1, gate.cols()));
  const Matrix gate_variance = request.load_variance("gate", token, gate.cols());
  const bool tabled =
      request.rounds(Rounding::activation_table) && op.activation == Activation::gelu_tanh;
  const Inexact activation =
      tabled ? from_table(op, request, {gate, gate_variance})
             : Inexact{gate.unaryExpr([&](double g) { return activate(op.activation, g); })};
  const Matrix& activated = activation.value;
  out.value.row(row) = activated * up;
  if (request.detail == Detail::value) return;

  auto variance = out.variance.row(row);
  auto bound = out.bound.row(row);
  variance = 16 * kNu * out.value.row(row).square() +
             square(kSteepestSlope) * up.square() * gate_variance +
             activated.square() * request.load_variance("up", token, gate.cols());
  bound = up.abs() * gate.binaryExpr(activated, [&](double g, double s) {
    return activation_bound(op.activation, g, s);
  });
  if (activation.variance.size() > 0) variance += up.square() * activation.variance;
  const Format format = request.format();
  if (request.rounds(Rounding::activation)) {
    variance += up.square() *
                activated.unaryExpr([&](double s) { return format.known_rounding_variance(s); });
    out.emulated.row(row) = up * activated.unaryExpr([&](double s) { return format.round(s); });
  }
  if (!rounds_steps(op, request) || tabled) return;
  for (int64_t i = 0; i < gate.size(); ++i) {
    const GateError error = stepwise_gate_error(op.activation, gate(i), activated(i), format);
    variance(i) += square(gate(i) * up(i)) * error.variance;
    bound(i) += std::abs(gate(i) * up(i)) * error.bound;
  }
}

}  // namespace

template <>
std::vector<Expected> compute(const GatedActivationParams& op, const Request& request) {
  Expected out("out", request.tokens, 1, op.out.width(), request);
  if (request.detail != Detail::value && request.rounds(Rounding::activation))
    out.emulated.resizeLike(out.value);
  // A 16-bit gate takes few values, and each has the same error wherever it occurs.
  if (rounds_steps(op, request)) out.slope_floor = request.format().roundoff / 6;
#pragma omp parallel for if (out.value.size() > 1 << 13)
  for (int64_t row = 0; row < out.value.rows(); ++row) gate_row(op, request, row, out);
  return only(std::move(out));
}

}  // namespace plumbline::reference
