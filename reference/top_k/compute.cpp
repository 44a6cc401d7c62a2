#include <algorithm>

#include "reference/gated_activation/activation.h"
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

// Turns one token's logits, and their slack, into those of what is ranked.
void score_logits(const TopKParams& op, const Request& request, Row& scores, Row& slack) {
  const Format format =
      request.rounds(Rounding::route_weights) ? request.format() : Format::of(DType::f32);
  const auto rounding = [&](double x) { return format.ulp(x) / 2 + 8 * kU * std::abs(x); };
  if (op.sigmoid) {
    const Row nearer_zero = (scores.abs() - slack).max(0).unaryExpr(&sigmoid);
    scores = scores.unaryExpr(&sigmoid);
    // A sigmoid made of tanh has an absolute error.
    slack = slack * nearer_zero * (1 - nearer_zero) + scores.unaryExpr(rounding) + kU;
  }
  if (op.selection_bias) scores += load_all(op.selection_bias);
  slack += 2 * kU * scores.abs() + kSmallestNormal;
}

// Puts the experts of the losing groups below all others. Where rounding may decide whether a group
// takes part, its experts may rightly be chosen or passed over.
void limit_to_groups(const TopKParams& op, Row& scores, Row& slack) {
  const int64_t size = scores.size() / op.groups;
  const auto best_pairs = [&](const Row& values) {
    Row sums(op.groups);
    for (int64_t group = 0; group < op.groups; ++group) {
      Row own = values.segment(group * size, size);
      std::partial_sort(own.begin(), own.begin() + 2, own.end(), std::greater());
      sums(group) = own(0) + own(1);
    }
    return sums;
  };
  const Row sums = best_pairs(scores);
  const Row low = best_pairs(scores - slack);
  const Row high = best_pairs(scores + slack);
  const double drop = scores.maxCoeff() - scores.minCoeff() + 4 * slack.maxCoeff() + 1;
  for (int64_t group = 0; group < op.groups; ++group) {
    const int64_t place = (sums > sums(group)).count() + (sums.head(group) == sums(group)).count();
    const bool surely_in = (high >= low(group)).count() <= op.top_groups;
    const bool surely_out = (low > high(group)).count() >= op.top_groups;
    if (place >= op.top_groups) scores.segment(group * size, size) -= drop;
    if (!surely_in && !surely_out) slack.segment(group * size, size) += 2 * drop;
  }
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
    Row scores = out.scores.row(n);
    Row slack = out.score_slack.row(n);
    if (!op.ranks_logits()) score_logits(op, request, scores, slack);
    if (op.groups > 1) limit_to_groups(op, scores, slack);
    Indices order = index_range(0, scores.size());
    std::ranges::stable_sort(order, std::greater(), [&](int64_t e) { return scores(e); });
    std::copy_n(order.begin(), out.value.cols(), &out.value(n, 0));
    if (op.ranks_logits()) {
      scores = scores.max(scores.maxCoeff() - kUnderflow);
      slack += ranking_slack(scores, request);
    }
    out.scores.row(n) = scores;
    out.score_slack.row(n) = slack;
  }
  return only(std::move(out));
}

}  // namespace plumbline::reference
