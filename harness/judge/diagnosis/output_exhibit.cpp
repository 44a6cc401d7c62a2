#include <fmt/format.h>

#include <algorithm>
#include <cmath>
#include <optional>
#include <utility>

#include "harness/judge/diagnosis/diagnose.h"
#include "harness/judge/verdict.h"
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
  const size_t at_once = reference::tokens_at_once(wrong.context.op, 64);
  const int64_t tokens = reference::token_count(wrong.context.op);

  const reference::Indices& judged = wrong.request.tokens;
  std::optional<ErrorMap> map;
  for (size_t first = 0; first < judged.size(); first += at_once) {
    Request request = wrong.request;
    request.tokens.assign(&judged[first],
                          &judged[first] + std::min(at_once, judged.size() - first));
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

OutputSample sample_output(const WrongOutput& wrong, reference::Indices tokens) {
  Request request = wrong.request;
  request.tokens = std::move(tokens);
  Expected honest = evaluate_output(wrong.context.op, wrong.operand, request);
  Matrix actual = wrong.actual(honest);
  Matrix ulp = actual.unaryExpr([&](double y) { return honest.grid.ulp(y); });
  // Each row's, not each element's: a fault moves the small elements too.
  const Matrix variance = (honest.spread + honest.bound.square()).max(ulp.square() / 12);
  reference::Column deviation =
      variance.isFinite().select(variance, 0).rowwise().mean().sqrt() + reference::kSmallestNormal;
  return {std::move(request.tokens), std::move(honest), std::move(actual), std::move(ulp),
          std::move(deviation)};
}

// Whether the elements that are further off than honest ones usually are lie where chance would put
// them, and not in a few channels or rows.
bool errors_are_scattered(const OutputSample& sample) {
  constexpr int64_t kLeastScattered = 16;
  const Expected& honest = sample.honest;
  Matrix far = Matrix::Zero(sample.actual.rows(), sample.actual.cols());
  double worst = 0;
  for (int64_t row = 0; row < far.rows(); ++row) {
    for (int64_t i = 0; i < far.cols(); ++i) {
      const double share = element_over_budget(honest, row, i, sample.actual(row, i));
      far(row, i) = share > 1.0 / 3 ? 1 : 0;
      worst = std::max(worst, share);
    }
  }
  const double count = far.sum();
  if (count < kLeastScattered) return worst <= 1;
  const auto by_chance = [&](int64_t places) {
    const auto n = static_cast<double>(places);
    return n * (1 - std::pow(1 - 1 / n, count));
  };
  const auto occupied = [](const auto& sums) { return static_cast<double>((sums > 0).count()); };
  // A rounding that a row shares may spare many rows.
  return occupied(far.colwise().sum()) > by_chance(far.cols()) / 2 &&
         occupied(far.rowwise().sum()) > by_chance(far.rows()) / 4;
}

// Rounding to nearest has no direction. One that a row shares is a draw for each row, so it takes
// several rows that are too large, and several too small, to tell it from a bug that leans one way.
bool leans_one_way(const OutputSample& sample) {
  constexpr int64_t kLeastRows = 2;
  constexpr double kDeviations = 4;
  const Matrix outward = sample.honest.weight * (sample.actual - sample.honest.value);
  const reference::Column leaning =
      outward.rowwise().sum() /
      (outward.square().rowwise().sum() + reference::kSmallestNormal).sqrt();
  const int64_t large = (leaning > kDeviations).count();
  const int64_t small = (leaning < -kDeviations).count();
  return large + small > 0 && std::min(large, small) < kLeastRows;
}

double finite_sum(const Matrix& values) { return values.isFinite().select(values, 0).sum(); }

// A few tokens of one op's output.
class OpEvidence : public Evidence {
 public:
  OpEvidence(const WrongOutput& wrong, reference::Indices tokens)
      : wrong_(wrong), sample_(sample_output(wrong, std::move(tokens))) {
    const Matrix common = sample_.honest.shared + sample_.honest.bound.square();
    dependence_ +=
        (common.isFinite().select(common, 0).rowwise().sum() / sample_.deviation.square()).mean();
  }

  Matrix residual(const Mutation& mutation) override {
    const Edit edit = edited(mutation);
    const Expected variant = evaluate(edit, reference::Detail::value);
    Matrix errors = (sample_.actual == variant.value).select(0, sample_.actual - variant.value);
    errors = errors.isNaN().select(reference::kInfinity, errors.colwise() / sample_.deviation);
    for (int64_t row = 0; row < errors.rows(); ++row) {
      if (undefined(edit, variant, row)) errors.row(row) = NAN;
    }
    return errors;
  }

  double over_budget(const Mutation& mutation) override {
    const Edit edit = edited(mutation);
    const Expected variant = evaluate(edit, reference::Detail::budget);
    Matrix actual = sample_.actual;
    int64_t excused = 0;
    for (int64_t row = 0; row < actual.rows(); ++row) {
      if (!undefined(edit, variant, row)) continue;
      actual.row(row) = 0;
      ++excused;
    }
    if (2 * excused > actual.rows()) return reference::kInfinity;
    return judge(variant, actual, sample_.tokens).error_over_budget;
  }

  double dependence() const override { return dependence_; }
  DType dtype() const override { return wrong_.request.dtype; }
  const OutputSample* sample() const override { return &sample_; }

  // Nothing if the output fails with these roundings too.
  std::optional<RoundingFit> with_rounding(RoundingFit fit, Rounding more, DType dtype) {
    constexpr int64_t kLeastElements = 64;
    Request request = wrong_.request;
    request.tokens = sample_.tokens;
    request.rounding = request.rounding | more;
    request.dtype = dtype;
    const Expected expected = evaluate_output(wrong_.context.op, wrong_.operand, request);
    const Verdict verdict = judge(expected, sample_.actual, sample_.tokens);
    if (!verdict.passed()) return std::nullopt;
    // A wider budget also covers any small bug. Rounding is spread over all elements, at about the
    // size that the budget predicts.
    const Matrix predicted = expected.spread + expected.bound.square();
    Matrix squares = (sample_.actual - expected.value).square() / predicted;
    squares = squares.isFinite().select(squares, 0);
    const Matrix last_rounding =
        sample_.actual.unaryExpr([&](double y) { return expected.grid.ulp(y) / 2; });
    const Matrix beyond_last_rounding =
        ((sample_.actual - expected.value).abs() - last_rounding).max(0).square() / predicted;
    const bool cuts_toward_zero =
        more == Rounding::tf32 || more == Rounding::truncating_accumulator;
    // Within one step of the output, truncating the output itself looks the same.
    const bool passes_a_step =
        8 * ((sample_.actual - expected.value).abs() > 2 * last_rounding).count() > squares.size();
    fit.telling = squares.size() >= kLeastElements && errors_are_scattered(sample_) &&
                  1.5 * verdict.error_over_budget <= honest_over_budget() &&
                  finite_sum(beyond_last_rounding) > 1e-4 * static_cast<double>(squares.size()) &&
                  4 * (squares > squares.mean() / 16).count() > squares.size() &&
                  (cuts_toward_zero ? passes_a_step : !leans_one_way(sample_));
    return fit;
  }

 private:
  Edit edited(const Mutation& mutation) const {
    const OpContext& context = wrong_.context;
    Edit edit{context.op, sample_.tokens, {}, context.first_slot, context.node, context.step};
    mutation(edit);
    return edit;
  }

  Expected evaluate(const Edit& edit, reference::Detail detail) const {
    Request request = wrong_.request;
    request.detail = detail;
    return evaluate_edit(edit, wrong_.operand, request);
  }

  // Engines disagree on a query that sees no key, so a variant that leaves it none is not held to
  // it.
  bool undefined(const Edit& edit, const Expected& variant, int64_t row) const {
    return module_of(edit.op).empty_rows_differ && edit.factors.size() == 0 &&
           (variant.value.row(row) == 0).all() && (sample_.honest.value.row(row) != 0).any();
  }

  const WrongOutput& wrong_;
  OutputSample sample_;
  double dependence_ = 1;
};

class OutputExhibit : public Exhibit {
 public:
  OutputExhibit(WrongOutput wrong, const ErrorMap& map) : wrong_(std::move(wrong)) {
    // Any variant would fit a sample in which the fault does not show.
    for (size_t count = 16; count <= 1024; count *= 8) {
      evidence_ =
          std::make_unique<OpEvidence>(wrong_, telling_op_tokens(map, wrong_.context.op, count));
      if (evidence_->honest_over_budget() > 1 || count >= wrong_.request.tokens.size()) break;
    }
  }

  std::vector<Candidate> candidates(const Search& search) override {
    return find_candidates(wrong_.context, *evidence_, search);
  }

  std::vector<RoundingFit> roundings(const std::vector<RoundingFit>* among) override {
    std::vector<RoundingFit> fits;
    const Request& request = wrong_.request;
    const auto try_rounding = [&](const RoundingFit& fit, Rounding more, DType dtype) {
      if (among != nullptr && std::ranges::count(*among, fit.name, &RoundingFit::name) == 0) return;
      if (auto found = evidence_->with_rounding(fit, more, dtype)) fits.push_back(*found);
    };
    const Matrix& actual = evidence_->sample()->actual;
    int preference = 0;
    for (const DType narrow : {DType::f16, DType::bf16}) {
      const reference::Format format = reference::Format::of(narrow);
      if (format.roundoff > request.format().roundoff &&
          (actual.unaryExpr([&](double y) { return format.round(y); }) == actual).all())
        try_rounding({fmt::format("computed in {}", name_of(narrow)), preference}, kEagerRounding,
                     narrow);
      ++preference;
    }
    Rounding skipped = kFittedRounding & ~module_of(wrong_.context.op).fitted_points;
    if (!has_any(request.rounding, kFittedRounding))
      skipped = skipped | Rounding::requantising_noise;
    for (const auto& [name, point] : kRoundingPoints) {
      if (!request.rounds(point) && !has(skipped, point))
        try_rounding({std::string(name), preference}, point, request.dtype);
    }
    if (!request.rounds(kEagerRounding))
      try_rounding({"eager", preference + 1}, kEagerRounding, request.dtype);
    return fits;
  }

 private:
  WrongOutput wrong_;
  std::unique_ptr<OpEvidence> evidence_;
};

}  // namespace

MappedExhibit exhibit_of_values(const WrongOutput& wrong) {
  MappedExhibit mapped{map_errors(wrong)};
  if (!wrong.non_finite) mapped.exhibit = std::make_unique<OutputExhibit>(wrong, mapped.map);
  return mapped;
}

}  // namespace plumbline
