#include "reference/gated_activation/activation.h"
#include "reference/reference.h"

namespace plumbline::reference {
namespace {

// Zero for an expert that the renormalised sum leaves out.
Row shares_of(const RouteWeightsParams& op, const Row& logits, const Indices& chosen) {
  Row entered = logits;
  if (op.renormalise) {
    entered.setConstant(-kInfinity);
    entered(chosen) = logits(chosen);
  }
  if (!op.sigmoid) return softmax_of(entered);
  const Row scores = entered.unaryExpr(&sigmoid);
  return scores / (op.renormalise ? scores.sum() + RouteWeightsParams::kLeastSum : 1);
}

}  // namespace

template <>
std::vector<Expected> compute(const RouteWeightsParams& op, const Request& request) {
  const int64_t experts = op.logits.width();
  const Format format = request.format();
  const Matrix logits = load_rows(op.logits, request.tokens);
  const Matrix logit_variance = request.load_variance("logits", request.tokens, experts);
  const Matrix choices = load_rows(op.choices, request.tokens);
  const Row scales =
      op.factor * (op.expert_scales ? Row(load_all(op.expert_scales)) : Row(Row::Ones(experts)));
  Expected out("weights", request.tokens, 1, op.choices.width(), request);
  out.grid.compute = Format::of(DType::f32);
  for (int64_t n = 0; n < logits.rows(); ++n) {
    const Indices chosen(&choices(n, 0), &choices(n, 0) + choices.cols());
    const Row p = shares_of(op, logits.row(n), chosen);
    const double top = std::abs(logits.row(n).maxCoeff());
    // A small sum of sigmoids magnifies what they lose by underflow.
    const double gain = op.sigmoid && op.renormalise
                            ? std::max(1.0, 1 / (Row(logits(n, chosen)).unaryExpr(&sigmoid).sum() +
                                                 RouteWeightsParams::kLeastSum))
                            : 1;
    const double sum_variance = (p.square() * logit_variance.row(n)).sum();
    for (int64_t j = 0; j < choices.cols(); ++j) {
      const int64_t e = chosen[j];
      const double w = out.value(n, j) = p(e) * scales(e);
      if (request.detail == Detail::value || w == 0) continue;
      // exp magnifies the rounding of its argument, and the sum may be serial.
      const auto terms = static_cast<double>(op.renormalise ? choices.cols() : experts);
      out.bound(n, j) = kU * (12 + terms + 4 * (std::abs(logits(n, e)) + top)) * std::abs(w) +
                        gain * kSmallestNormal * std::abs(scales(e)) * static_cast<double>(experts);
      out.variance(n, j) = square(w) * (logit_variance(n, e) + sum_variance);
      if (request.rounds(Rounding::route_weights)) {
        // Renormalising and scaling may follow the softmax's rounding, and round in turn.
        const int more =
            (op.renormalise ? 2 : 0) + (op.expert_scales ? 1 : 0) + (op.factor != 1 ? 1 : 0);
        out.bound(n, j) += format.ulp(w) + more * gain * format.smallest_gap;
        out.variance(n, j) += more * format.rounding_variance(w);
      }
      out.shared(n, j) = out.variance(n, j);
    }
  }
  return only(std::move(out));
}

}  // namespace plumbline::reference
