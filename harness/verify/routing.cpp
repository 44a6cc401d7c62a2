#include <algorithm>

#include "harness/verify/node_verdict.h"
#include "reference/reference.h"

namespace plumbline {
namespace {

using reference::Expected;
using reference::Indices;
using reference::Matrix;

// The experts of one row that could lose their place, and those that could take it, each from the
// closest call on.
struct NearTie {
  Indices leaving, entering;

  NearTie(const Expected& expected, int64_t row) {
    const auto scores = expected.scores.row(row);
    const reference::Row low = scores - expected.score_slack.row(row);
    const reference::Row high = scores + expected.score_slack.row(row);
    Indices order = reference::index_range(0, scores.size());
    std::ranges::stable_sort(order, std::greater(), [&](int64_t e) { return scores(e); });
    const Indices chosen(order.rend() - expected.value.cols(), order.rend());
    const Indices others(order.begin() + expected.value.cols(), order.end());
    if (others.empty()) return;
    const double lowest = low(chosen).minCoeff();
    const double highest = high(others).maxCoeff();
    std::ranges::copy_if(chosen, std::back_inserter(leaving),
                         [&](int64_t e) { return low(e) <= highest; });
    std::ranges::copy_if(others, std::back_inserter(entering),
                         [&](int64_t e) { return high(e) >= lowest; });
  }
};

}  // namespace

Expected expect_choices(const ReferenceWalk& walk, const BoundNode& node, const Piece& piece,
                        Rounding rounding) {
  reference::Request request{walk.settings().dtype, rounding, piece.tokens,
                             reference::Detail::rough};
  Op op = node.op(0, piece.step);
  const std::string_view scores = node.node().rules().scores;
  const std::vector<TensorView>& members = walk.value(node.node().input(scores).value).members;
  if (members.size() == 1) return std::move(reference::evaluate(op, request)[0]);

  const Matrix logits = reference::load_rows(members[0], piece.rows);
  Matrix variance = Matrix::Zero(logits.rows(), logits.cols());
  for (const TensorView& member : std::span(members).subspan(1)) {
    variance += (reference::load_rows(member, piece.rows) - logits).square() /
                static_cast<double>(members.size() - 1);
  }
  // A few emulations measure one logit's noise poorly, but a whole row's well. The largest logits,
  // which are the ones that matter, also round most coarsely.
  for (int64_t row = 0; row < logits.rows(); ++row) {
    const double typical = variance.row(row).mean();
    if (!(typical > 0)) continue;
    const reference::Row own =
        logits.row(row).unaryExpr([&](double x) { return request.format().rounding_variance(x); });
    variance.row(row) = variance.row(row).max(own).max(typical);
  }
  variance = variance.isNaN().select(0, variance);
  Op variances = op;
  operand(op, scores) = reference::view_of(logits);
  operand(variances, scores) = reference::view_of(variance);
  request.tokens = reference::index_range(0, logits.rows());
  request.input_variance = &variances;
  Expected expected = std::move(reference::evaluate(op, request)[0]);
  expected.rows = piece.tokens;
  return expected;
}

std::vector<Matrix> emulate_choices(const ReferenceWalk& walk, const BoundNode& node,
                                    const Piece& piece) {
  const Expected truth = expect_choices(walk, node, piece, walk.settings().rounding);
  std::vector<Matrix> members = {truth.value};
  const Ensemble& logits = walk.value(node.node().input(node.node().rules().scores).value);
  const Matrix exact = reference::load_rows(logits.members[0], piece.rows);
  const double boldness = walk.settings().forces_turns ? 1 : 2;
  Op op = node.op(0, piece.step);
  for (size_t member = 1; member <= walk.settings().emulations; ++member) {
    const Matrix strayed =
        exact + boldness * (reference::load_rows(logits.member(member), piece.rows) - exact);
    operand(op, node.node().rules().scores) = reference::view_of(strayed);
    members.push_back(reference::evaluate(op, {.tokens = reference::index_range(0, exact.rows()),
                                               .detail = reference::Detail::value})[0]
                          .value);
  }
  if (!walk.settings().forces_turns) return members;

  // An engine may take a turn that none of a few emulations takes by chance. So each one that has
  // not is made to, with another pair of experts, and the row's noise then covers the change.
  for (int64_t row = 0; row < truth.value.rows(); ++row) {
    const NearTie tie(truth, row);
    for (size_t turn = 0; !tie.leaving.empty() && turn + 1 < members.size(); ++turn) {
      auto choices = members[turn + 1].row(row);
      if (!std::ranges::is_permutation(choices, truth.value.row(row))) continue;
      std::replace(choices.begin(), choices.end(),
                   static_cast<double>(tie.leaving[turn % tie.leaving.size()]),
                   static_cast<double>(tie.entering[turn % tie.entering.size()]));
    }
  }
  return members;
}

}  // namespace plumbline
