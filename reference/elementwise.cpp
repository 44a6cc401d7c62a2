#include <numbers>

#include "reference/activation.h"
#include "reference/reference.h"
#include "reference/storage.h"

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

std::vector<Expected> compute(const GatedActivationParams& op, const Request& request) {
  const int64_t width = op.out.width();
  const Matrix gate = load_rows(op.gate, request.tokens);
  const Matrix up = load_rows(op.up, request.tokens);
  const Matrix activated = gate.unaryExpr([&](double g) { return activate(op.activation, g); });
  Expected out("out", request.tokens, 1, width, request);
  out.value = activated * up;
  if (request.detail == Detail::value) return {std::move(out)};

  constexpr double kSteepestSlope = 1.13;  // of any of the activations
  out.variance =
      16 * kNu * out.value.square() +
      square(kSteepestSlope) * up.square() * request.load_variance("gate", request.tokens, width) +
      activated.square() * request.load_variance("up", request.tokens, width);
  out.bound = up.abs() * gate.binaryExpr(activated, [&](double g, double s) {
    return activation_bound(op.activation, g, s);
  });
  if (request.rounds(Rounding::activation)) {
    const Format format = request.format();
    out.variance += up.square() * activated.unaryExpr(
                                      [&](double s) { return format.known_rounding_variance(s); });
    out.emulated = up * activated.unaryExpr([&](double s) { return format.round(s); });
  }
  return {std::move(out)};
}

std::vector<Expected> compute(const AddParams& op, const Request& request) {
  const int64_t width = op.out.width();
  Expected out("out", request.tokens, 1, width, request);
  out.value = load_rows(op.a, request.tokens) + load_rows(op.b, request.tokens);
  if (request.detail != Detail::value) {
    out.variance = request.load_variance("a", request.tokens, width) +
                   request.load_variance("b", request.tokens, width);
  }
  return {std::move(out)};
}

std::vector<Expected> compute(const EmbeddingParams& op, const Request& request) {
  Indices ids;
  for (const int64_t token : request.tokens) {
    ids.push_back(static_cast<int64_t>(load(op.ids, token)));
  }
  Expected out("out", request.tokens, 1, op.out.width(), request);
  out.value = load_rows(op.table, ids);
  return {std::move(out)};
}

}  // namespace plumbline::reference
