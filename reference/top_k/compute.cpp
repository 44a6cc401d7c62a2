#include <algorithm>

#include "reference/reference.h"

namespace plumbline::reference {
namespace {

// An engine may rank the softmax's results instead of the logits, and so sees a tie wherever two
// of those round alike.
Row ranking_slack(const Row& scores, const Request& request) {
  const Format format =
      request.rounds(Rounding::route_weights) ? request.format() : Format::of(DType::f32);
  const Row rounding = softmax_of(scores).unaryExpr(
      [&](double p) { return std::log1p((format.ulp(p) / 2 + kSmallestNormal) / p); });
  return rounding + 2 * kU * (2 + scores.maxCoeff() - scores);
}

}  // namespace

template <>
std::vector<Expected> compute(const TopKParams& op, const Request& request) {
  constexpr double kUnderflow = 200;  // this far below the top, any softmax gives zero
  constexpr double kLargest = std::numeric_limits<float>::max();
  Expected out("choices", request.tokens, 1, op.choices.width(), request);
  out.scores = load_rows(op.logits, request.tokens).unaryExpr([&](double logit) {
    return std::isnan(logit) ? -kLargest : std::clamp(logit, -kLargest, kLargest);
  });
  out.option = "expert";
  out.score_slack = 6 * request.load_variance("logits", request.tokens, op.logits.width()).sqrt();
  for (int64_t n = 0; n < out.value.rows(); ++n) {
    auto scores = out.scores.row(n);
    Indices order = index_range(0, scores.size());
    std::ranges::stable_sort(order, std::greater(), [&](int64_t e) { return scores(e); });
    std::copy_n(order.begin(), out.value.cols(), &out.value(n, 0));
    scores = scores.max(scores.maxCoeff() - kUnderflow);
    out.score_slack.row(n) += ranking_slack(scores, request);
  }
  return only(std::move(out));
}

}  // namespace plumbline::reference
