#include "reference/long_sums.h"
#include "reference/reference.h"
#include "reference/storage.h"

namespace plumbline::reference {

template <>
std::vector<Expected> compute(const CrossEntropyBackwardParams& op, const Request& request) {
  const int64_t width = op.logits.width();
  Expected out("dlogits", request.tokens, 1, width, request);
  if (request.detail != Detail::value) out.emulated = zeros(std::ssize(request.tokens), width);
  for (int64_t i = 0; i < std::ssize(request.tokens); ++i) {
    const int64_t token = request.tokens[i];
    const auto target = static_cast<int64_t>(load(op.targets, token));
    out.value.row(i) = 0;
    if (target < 0) continue;
    const Row logits = load_rows(op.logits, {&token, 1});
    const double dout = load_rows(op.dout, {&token, 1})(0);
    const Row terms = (logits - logits.maxCoeff()).exp();
    const double sum = terms.sum();
    const Row share = terms * (dout / sum);
    out.value.row(i) = share;
    out.value(i, target) -= dout;
    if (request.detail == Detail::value) continue;

    // A probability is the exponential of a logit less the log-sum-exp, in any order of steps and
    // in any base, and each step's absolute error is a relative one of the result.
    const double shift = std::abs(logits.maxCoeff()) + std::log(sum);
    const Row exponent = logits.maxCoeff() - logits + std::log(sum);
    const double of_sum = kNu * (static_cast<double>(width) + 2 * square(shift));
    out.shared.row(i) = of_sum * share.square();
    out.variance.row(i) =
        (of_sum + 4 * kNu * (exponent.square() + logits.square())) * share.square();
    out.bound.row(i) = (kU * (8 + 2 * exponent) + coherent_sum_error(terms) / sum) * share.abs() +
                       4 * kSmallestNormal * (1 + std::abs(dout));
    // p - 1 may be rounded, and then divided by a count to within two ulps.
    out.bound(i, target) += 6 * kU * std::abs(dout);
    // Equal logits give equal results, whose roundings do not cancel.
    out.emulated.row(i) = out.value.row(i);
    if (!request.rounds(Rounding::log_softmax)) continue;

    // Logits on a coarse grid, less one number, all round the same way within a binade.
    const Format format = request.format();
    const double rounded_dout = std::abs(format.round(dout) - dout);
    out.bound.row(i) += share.abs() * exponent.unaryExpr([&](double x) {
      return std::expm1(format.ulp(x) / 2 + format.ulp(std::log(sum)) / 2 + format.roundoff);
    });
    if (dout != 0) out.bound.row(i) += 2 * rounded_dout * (out.value.row(i) / dout).abs();
  }
  return only(std::move(out));
}

}  // namespace plumbline::reference
