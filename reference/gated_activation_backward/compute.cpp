#include <numbers>

#include "reference/gated_activation/activation.h"
#include "reference/gradient_rows.h"
#include "reference/reference.h"

namespace plumbline::reference {
namespace {

double activation_slope(Activation activation, double g) {
  constexpr double kCubic = 0.044715;
  const double root = std::sqrt(2 / std::numbers::pi);
  const double logit = 2 * root * (g + kCubic * g * g * g);
  switch (activation) {
    case Activation::silu:
      return sigmoid(g) * (1 + g * sigmoid(-g));
    case Activation::gelu_tanh:
      return sigmoid(logit) * (1 + g * sigmoid(-logit) * 2 * root * (1 + 3 * kCubic * g * g));
    case Activation::gelu_erf:
      return (std::erfc(-g / std::numbers::sqrt2) + g * root * std::exp(-g * g / 2)) / 2;
    case Activation::relu:
      return g > 0 ? 1 : 0;
  }
  return 0;
}

// The error of an fp32 slope. 1 - sigmoid, 1 + erf and 1 - tanh^2 all cancel, the last only until
// tanh reaches 1.
double activation_slope_bound(Activation activation, double g) {
  const double size = std::abs(g);
  if (activation == Activation::silu)
    return (kU * (6 + size * sigmoid(-g)) * sigmoid(g) + 4 * kSmallestNormal) * (1 + size);
  const double reach = std::min(size, 6.0);
  return activation == Activation::relu ? 0 : 4 * kU * (1 + reach * (1 + 0.14 * square(reach)));
}

// Autograd's slope is gate + g * gate', with gate' taken from the rounded gate. Where that is flat,
// its error counts as often as the gate's logit is steep.
GateError stepwise_slope_error(Activation activation, double g, const Format& format) {
  const double s = activate(activation, g);
  const GateError gate = stepwise_gate_error(activation, g, s, format);
  const double open = g == 0 ? 0.5 : s / g;
  const double size = std::min(std::abs(g), activation == Activation::silu ? 20.0 : 6.0);
  const double steepness =
      1 + (activation == Activation::silu ? size : 1.6 * size * (1 + 0.14 * square(size)));
  const double terms = square(open) + square(activation_slope(activation, g) - open);
  // Further out the gate is exactly 1.
  const double unsaturated = std::min(1.0, (1 - open) / format.roundoff);
  return {square(steepness) * unsaturated * gate.variance + 2 * square(format.roundoff) * terms,
          steepness * gate.bound};
}

}  // namespace

template <>
std::vector<Expected> compute(const GatedActivationBackwardParams& op, const Request& request) {
  const Matrix gate = load_rows(op.gate, request.tokens);
  const Matrix inner = load_rows(op.dout, request.tokens) * load_rows(op.up, request.tokens);
  const Matrix slope = gate.unaryExpr([&](double g) { return activation_slope(op.activation, g); });
  std::vector<Expected> outputs;
  Expected& dgate = outputs.emplace_back("dgate", request.tokens, 1, gate.cols(), request);
  dgate.value = inner * slope;
  if (request.detail != Detail::value) {
    dgate.variance = 16 * kNu * dgate.value.square();
    dgate.bound = inner.abs() * gate.unaryExpr([&](double g) {
      return activation_slope_bound(op.activation, g);
    });
    if (request.rounds(Rounding::activation)) {
      const Format format = request.format();
      dgate.variance += slope.square() * inner.unaryExpr([&](double y) {
        return format.known_rounding_variance(y);
      });
      dgate.emulated = slope * inner.unaryExpr([&](double y) { return format.round(y); });
    }
    if (request.rounds(Rounding::activation_steps) && op.activation != Activation::relu) {
      for (int64_t i = 0; i < gate.size(); ++i) {
        const GateError error = stepwise_slope_error(op.activation, gate(i), request.format());
        dgate.variance(i) += square(inner(i)) * error.variance;
        dgate.bound(i) += std::abs(inner(i)) * error.bound;
      }
      dgate.slope_floor = request.format().roundoff / 6;
    }
  }
  const GatedActivationParams to_up{
      .gate = op.gate, .up = op.dout, .out = op.dup, .activation = op.activation};
  outputs.push_back(renamed(std::move(compute_op(to_up, request)[0]), "dup"));
  return outputs;
}

}  // namespace plumbline::reference
