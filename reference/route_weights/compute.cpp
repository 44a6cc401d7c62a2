#include "reference/reference.h"

namespace plumbline::reference {

template <>
std::vector<Expected> compute(const RouteWeightsParams& op, const Request& request) {
  const int64_t experts = op.logits.width();
  const Format format = request.format();
  const Matrix logits = load_rows(op.logits, request.tokens);
  const Matrix logit_variance = request.load_variance("logits", request.tokens, experts);
  const Matrix choices = load_rows(op.choices, request.tokens);
  const Row scales = op.expert_scales ? Row(load_all(op.expert_scales)) : Row(Row::Ones(experts));
  Expected out("weights", request.tokens, 1, op.choices.width(), request);
  out.grid.compute = Format::of(DType::f32);
  for (int64_t n = 0; n < logits.rows(); ++n) {
    const Indices chosen(&choices(n, 0), &choices(n, 0) + choices.cols());
    Row entered = logits.row(n);
    if (op.renormalise) {
      entered.setConstant(-kInfinity);
      for (const int64_t e : chosen) entered(e) = logits(n, e);
    }
    const Row p = softmax_of(entered);
    const double top = std::abs(logits.row(n).maxCoeff());
    const double sum_variance = (p.square() * logit_variance.row(n)).sum();
    for (int64_t j = 0; j < choices.cols(); ++j) {
      const int64_t e = chosen[j];
      const double w = out.value(n, j) = p(e) * scales(e);
      if (request.detail == Detail::value || w == 0) continue;
      // exp magnifies the rounding of its argument, and the sum may be serial.
      const auto terms = static_cast<double>(op.renormalise ? choices.cols() : experts);
      out.bound(n, j) = kU * (12 + terms + 4 * (std::abs(logits(n, e)) + top)) * std::abs(w) +
                        kSmallestNormal * std::abs(scales(e)) * static_cast<double>(experts);
      out.variance(n, j) = square(w) * (logit_variance(n, e) + sum_variance);
      if (request.rounds(Rounding::route_weights)) {
        // Renormalising and scaling may follow the softmax's rounding, and round in turn.
        const int more = (op.renormalise ? 2 : 0) + (op.expert_scales ? 1 : 0);
        out.bound(n, j) += format.ulp(w) + more * format.smallest_gap;
        out.variance(n, j) += more * format.rounding_variance(w);
      }
      out.shared(n, j) = out.variance(n, j);
    }
  }
  return only(std::move(out));
}

}  // namespace plumbline::reference
