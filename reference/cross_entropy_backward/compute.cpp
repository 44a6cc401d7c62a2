#include "reference/long_sums.h"
#include "reference/reference.h"
#include "reference/storage.h"

namespace plumbline::reference {

template <>
std::vector<Expected> compute(const CrossEntropyBackwardParams& op, const Request& request) {
  const int64_t width = op.logits.width();
  Expected out("dlogits", request.tokens, 1, width, request);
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

    // A probability is the exponential of a logit less the log-sum-exp, in any order of steps, and
    // each step's absolute error is a relative one of the result.
    const double shift = std::abs(logits.maxCoeff()) + std::log(sum);
    const Row exponent = logits.maxCoeff() - logits + std::log(sum);
    const double of_sum = kNu * (static_cast<double>(width) + 2 * square(shift));
    out.shared.row(i) = of_sum * share.square();
    out.variance.row(i) = (of_sum + 4 * kNu * exponent.square()) * share.square();
    out.bound.row(i) = (kU * (6 + exponent) + coherent_sum_error(terms) / sum) * share.abs() +
                       4 * kSmallestNormal * (1 + std::abs(dout));
    out.bound(i, target) += kU * std::abs(dout);  // p - 1 cancels
  }
  // Equal logits give equal results, whose roundings do not cancel.
  if (request.detail != Detail::value) out.emulated = out.value;
  return only(std::move(out));
}

}  // namespace plumbline::reference
