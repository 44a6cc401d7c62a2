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
Inexact from_table(const GatedActivationParams& op, const Request& request, const Matrix& gate) {
  const Quantiser& half = *quantiser_of(Rounding::input_fp16);
  Inexact argument{gate, request.load_variance("gate", request.tokens, gate.cols())};
  requantise(half, request, argument);
  Inexact entry{argument.value.unaryExpr([&](double g) { return activate(op.activation, g); }),
                (kU * gate).square()};
  if (argument.variance.size() > 0) entry.variance += square(kSteepestSlope) * argument.variance;
  requantise(half, request, entry);
  entry.value = (gate >= 10).select(gate, entry.value);
  return entry;
}

}  // namespace

template <>
std::vector<Expected> compute(const GatedActivationParams& op, const Request& request) {
  const int64_t width = op.out.width();
  const Matrix gate = load_rows(op.gate, request.tokens);
  const Matrix up = load_rows(op.up, request.tokens);
  const bool tabled =
      request.rounds(Rounding::activation_table) && op.activation == Activation::gelu_tanh;
  const Inexact looked_up = tabled ? from_table(op, request, gate) : Inexact{};
  const Matrix activated =
      tabled ? looked_up.value
             : gate.unaryExpr([&](double g) { return activate(op.activation, g); });
  Expected out("out", request.tokens, 1, width, request);
  out.value = activated * up;
  if (request.detail == Detail::value) return {std::move(out)};

  out.variance =
      16 * kNu * out.value.square() +
      square(kSteepestSlope) * up.square() * request.load_variance("gate", request.tokens, width) +
      activated.square() * request.load_variance("up", request.tokens, width);
  out.bound = up.abs() * gate.binaryExpr(activated, [&](double g, double s) {
    return activation_bound(op.activation, g, s);
  });
  if (looked_up.variance.size() > 0) out.variance += up.square() * looked_up.variance;
  if (request.rounds(Rounding::activation)) {
    const Format format = request.format();
    out.variance += up.square() * activated.unaryExpr(
                                      [&](double s) { return format.known_rounding_variance(s); });
    out.emulated = up * activated.unaryExpr([&](double s) { return format.round(s); });
  }
  if (request.rounds(Rounding::activation_steps) && op.activation != Activation::relu && !tabled) {
    for (int64_t i = 0; i < gate.size(); ++i) {
      const GateError error =
          stepwise_gate_error(op.activation, gate(i), activated(i), request.format());
      out.variance(i) += square(gate(i) * up(i)) * error.variance;
      out.bound(i) += std::abs(gate(i) * up(i)) * error.bound;
    }
    // A 16-bit gate takes few values, and each has the same error wherever it occurs.
    out.slope_floor = request.format().roundoff / 6;
  }
  return {std::move(out)};
}

}  // namespace plumbline::reference
