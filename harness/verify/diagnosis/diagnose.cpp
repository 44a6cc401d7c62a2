#include "harness/verify/diagnosis/diagnose.h"

#include <fmt/format.h>
#include <fmt/ranges.h>

#include <algorithm>
#include <optional>

#include "harness/verify/verdict.h"
#include "reference/reference.h"

namespace plumbline {
namespace {

using reference::Expected;
using reference::Matrix;
using reference::Request;

Expected evaluate_output(const Op& op, std::string_view operand, const Request& request) {
  auto outputs = reference::evaluate(op, request);
  return std::move(*std::ranges::find(outputs, operand, &Expected::operand));
}

ErrorMap map_errors(const WrongOutput& wrong) {
  constexpr size_t kTokensAtOnce = 64;
  const int64_t tokens = reference::token_count(wrong.context.op);

  const reference::Indices& judged = wrong.request.tokens;
  std::optional<ErrorMap> map;
  for (size_t first = 0; first < judged.size(); first += kTokensAtOnce) {
    Request request = wrong.request;
    request.tokens.assign(&judged[first],
                          &judged[first] + std::min(kTokensAtOnce, judged.size() - first));
    const Expected expected = evaluate_output(wrong.context.op, wrong.operand, request);
    const Matrix actual = wrong.actual(expected);
    const int64_t width = actual.cols();
    const int64_t count = expected.own_token_count > 0 ? expected.own_token_count : tokens;
    const reference::Indices own = expected.tokens(request.tokens);
    if (!map) map.emplace(wrong.sequences, count / wrong.sequences, expected.heads, width);
    std::vector<double> shares(expected.heads * width);
    for (int64_t i = 0; i < std::ssize(own); ++i) {
      for (int64_t j = 0; j < std::ssize(shares); ++j) {
        const int64_t row = i * expected.heads + j / width;
        shares[j] = element_over_budget(expected, row, j % width, actual(row, j % width));
      }
      map->add(own[i], shares);
    }
  }
  return std::move(map.value());
}

// The op's tokens that an output's telling tokens are computed with.
reference::Indices telling_op_tokens(const ErrorMap& map, const Op& op, size_t count) {
  reference::Indices tokens = map.telling_tokens(count);
  for (int64_t& token : tokens) token = token * reference::token_count(op) / map.picture().tokens;
  tokens.erase(std::unique(tokens.begin(), tokens.end()), tokens.end());
  return tokens;
}

// A few tokens of one op's output.
class OpEvidence : public Evidence {
 public:
  OpEvidence(const WrongOutput& wrong, reference::Indices tokens)
      : wrong_(wrong),
        request_(with_tokens(wrong.request, std::move(tokens))),
        honest_(evaluate_output(wrong.context.op, wrong.operand, request_)),
        actual_(wrong.actual(honest_)) {}

  bool shows_the_fault() const { return !judge(honest_, actual_, request_.tokens).passed(); }

  double distance(const Mutation& mutation) override {
    const Expected variant = evaluate(mutation, reference::Detail::value);
    // Each row's unit, not each element's: a fault moves the small elements too.
    const reference::Column unit = (honest_.spread + honest_.bound.square()).rowwise().mean();
    double sum = 0;
    for (int64_t row = 0; row < actual_.rows(); ++row) {
      if (!undefined(variant, row))
        sum += (actual_.row(row) - variant.value.row(row)).square().sum() / unit(row);
    }
    return std::isfinite(sum) ? sum : reference::kInfinity;
  }

  bool fits(const Mutation& mutation) override {
    const Expected variant = evaluate(mutation, reference::Detail::budget);
    Matrix actual = actual_;
    int64_t excused = 0;
    for (int64_t row = 0; row < actual.rows(); ++row) {
      if (!undefined(variant, row)) continue;
      actual.row(row) = 0;
      ++excused;
    }
    return 2 * excused <= actual.rows() && judge(variant, actual, request_.tokens).passed();
  }

  std::vector<std::string> undeclared_rounding() const {
    std::vector<std::string> found;
    const auto consider = [&](std::string name, Rounding more, DType dtype) {
      Request request = request_;
      request.rounding = request.rounding | more;
      request.dtype = dtype;
      if (explains(evaluate_output(wrong_.context.op, wrong_.operand, request), actual_))
        found.push_back(std::move(name));
    };
    for (const auto& [name, point] : kRoundingPoints) {
      if (!request_.rounds(point)) consider(std::string(name), point, request_.dtype);
    }
    if (found.empty() && !request_.rounds(kEagerRounding))
      consider("eager", kEagerRounding, request_.dtype);
    for (const DType narrow : {DType::f16, DType::bf16}) {
      const reference::Format format = reference::Format::of(narrow);
      if (format.roundoff > request_.format().roundoff &&
          (actual_.unaryExpr([&](double y) { return format.round(y); }) == actual_).all()) {
        found.clear();
        consider(fmt::format("computed in {}", name_of(narrow)), kEagerRounding, narrow);
        if (!found.empty()) return found;
      }
    }
    if (truncation_explains()) found = {"output truncated, not rounded to nearest"};
    return found;
  }

 private:
  static Request with_tokens(Request request, reference::Indices tokens) {
    request.tokens = std::move(tokens);
    return request;
  }

  Expected evaluate(const Mutation& mutation, reference::Detail detail) const {
    Edit edit{wrong_.context.op, request_.tokens};
    mutation(edit);
    Request request = request_;
    request.detail = detail;
    // The variances no longer line up with keys that a variant has copied to more heads.
    const auto* attention = std::get_if<AttentionParams>(&edit.op);
    if (attention != nullptr && attention->k.shape != operand(wrong_.context.op, "k").shape)
      request.input_variance = nullptr;
    return evaluate_output(edit.op, wrong_.operand, request);
  }

  // Engines disagree on a query that sees no key, so a variant that leaves it none is not held to
  // it.
  bool undefined(const Expected& variant, int64_t row) const {
    return std::holds_alternative<AttentionParams>(wrong_.context.op) &&
           (variant.value.row(row) == 0).all() && (honest_.value.row(row) != 0).any();
  }

  // A wider budget also covers any small bug. Rounding is spread over all elements, at about the
  // size that the budget predicts.
  bool explains(const Expected& expected, const Matrix& actual) const {
    if (!judge(expected, actual, request_.tokens).passed()) return false;
    const Matrix squares =
        (actual - expected.value).square() / (expected.spread + expected.bound.square());
    return squares.mean() > 1e-4 && 4 * (squares > squares.mean() / 16).count() > squares.size();
  }

  bool truncation_explains() const {
    Expected expected = honest_;
    expected.emulated = expected.value;
    expected.variance +=
        actual_.unaryExpr([&](double y) { return reference::square(expected.grid.ulp(y)) / 1024; });
    const Matrix middles = actual_.unaryExpr(
        [&](double y) { return y == 0 ? 0 : y + std::copysign(expected.grid.ulp(y) / 2, y); });
    return judge(expected, middles, request_.tokens).passed();
  }

  const WrongOutput& wrong_;
  Request request_;
  Expected honest_;
  Matrix actual_;
};

}  // namespace

Cause non_finite_cause() { return {"non_finite", "NaN or infinity from finite inputs"}; }

std::vector<std::string> Diagnosis::cause_names() const {
  std::vector<std::string> names;
  names.reserve(causes.size());
  for (const Cause& cause : causes) names.push_back(cause.name);
  return names;
}

std::string Diagnosis::summary() const {
  if (!causes.empty()) return fmt::format("matches {} [{}]", causes[0].detail, causes[0].name);
  if (undeclared_rounding.empty()) return "no known cause fits";
  return fmt::format("rounded more than declared: {}", fmt::join(undeclared_rounding, ", or "));
}

Diagnosis diagnose(const WrongOutput& wrong) {
  if (std::holds_alternative<TopKParams>(wrong.context.op)) return diagnose_choices(wrong);
  const ErrorMap map = map_errors(wrong);
  Diagnosis diagnosis{.pattern = map.pattern(), .picture = map.picture()};
  if (wrong.non_finite) {
    diagnosis.causes = {non_finite_cause()};
    return diagnosis;
  }
  // Any variant would fit a sample in which the fault does not show.
  for (size_t count = 16;
       count < 8 * std::max<size_t>(wrong.request.tokens.size(), 16) && count <= 1024; count *= 8) {
    OpEvidence evidence(wrong, telling_op_tokens(map, wrong.context.op, count));
    if (!evidence.shows_the_fault()) continue;
    diagnosis.causes = find_causes(wrong.context, evidence);
    rank_causes(diagnosis.causes);
    if (diagnosis.causes.empty()) diagnosis.undeclared_rounding = evidence.undeclared_rounding();
    break;
  }
  return diagnosis;
}

}  // namespace plumbline
