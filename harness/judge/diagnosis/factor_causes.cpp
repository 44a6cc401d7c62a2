// The shapes of error that need no knowledge of the op: a factor on all of the output, on a head, a
// row or a channel; and an output that is truncated.

#include <fmt/format.h>
#include <fmt/ranges.h>

#include <algorithm>

#include "harness/judge/diagnosis/suspect.h"

namespace plumbline {
namespace {

using reference::Matrix;

// An engine that scales a result, or the weights behind it, rounds once more. A small factor gets
// no such allowance, under which it would fit any small fault.
void scale_output(Edit& edit, Matrix factors, DType dtype) {
  const double roundoff = reference::Format::of(dtype).roundoff;
  edit.rounds_before_factors = (factors - 1).abs().maxCoeff() > 4 * roundoff;
  if (edit.rounds_before_factors) edit.more_rounding = Rounding::partial_sums;
  edit.factors = std::move(factors);
}

int64_t output_heads(const Suspect& suspect) {
  if (const OutputSample* sample = suspect.evidence().sample()) return sample->honest.heads;
  int64_t heads = 0;
  for_each_tensor(suspect.op, [&](std::string_view, const TensorView& view, Role role) {
    if (role == Role::output && heads == 0) heads = view.rank > 2 ? view.shape[view.rank - 2] : 1;
  });
  return heads;
}

// "heads 2-3 times 0.5, head 5 times 2", or the range of the factors if that would be long.
std::string factors_text(const std::string& noun, const std::vector<double>& factors,
                         const reference::Indices& labels = {}) {
  std::vector<std::string> runs;
  std::vector<double> wrong;
  const auto label = [&](size_t i) { return labels.empty() ? static_cast<int64_t>(i) : labels[i]; };
  for (size_t first = 0, end = 0; first < factors.size(); first = end) {
    while (end < factors.size() && factors[end] == factors[first]) ++end;
    if (factors[first] == 1) continue;
    wrong.insert(wrong.end(), end - first, factors[first]);
    runs.push_back(end - first == 1
                       ? fmt::format("{} {} times {:.6g}", noun, label(first), factors[first])
                       : fmt::format("{}s {}-{} times {:.6g}", noun, label(first), label(end - 1),
                                     factors[first]));
  }
  if (runs.size() <= 4) return fmt::format("the right output with {}", fmt::join(runs, ", "));
  const auto [low, high] = std::ranges::minmax(wrong);
  return fmt::format("the right output with a factor on each {}, {} for {} of the {} examined",
                     noun,
                     low == high ? fmt::format("{:.6g}", low)
                                 : fmt::format("between {:.6g} and {:.6g}", low, high),
                     wrong.size(), factors.size());
}

// The least-squares factor of each group of elements. Neighbours that agree get the same one.
class GroupFactors {
 public:
  GroupFactors(const Evidence& evidence, int64_t groups,
               std::function<int64_t(int64_t row, int64_t channel)> group_of)
      : sample_(*evidence.sample()), group_of_(std::move(group_of)), sums_(groups) {
    const Matrix& honest = sample_.honest.value;
    for (int64_t row = 0; row < honest.rows(); ++row) {
      for (int64_t channel = 0; channel < honest.cols(); ++channel) {
        const double r = honest(row, channel) / sample_.deviation(row);
        const double y = sample_.actual(row, channel) / sample_.deviation(row);
        if (std::isfinite(r)) sums_[group_of_(row, channel)].add({r * r, r * y});
      }
    }
  }

  // Each within so many deviations of the best.
  std::vector<double> values(double deviations) const {
    std::vector<double> factors;
    for (size_t first = 0, end = 0; first < sums_.size(); first = end) {
      Sums run = sums_[end++];
      const auto agrees = [&](const Sums& next) {
        return std::abs(next.factor() - run.factor()) <=
               deviations * std::hypot(next.deviation(), run.deviation());
      };
      while (end < sums_.size() && agrees(sums_[end])) run.add(sums_[end++]);
      factors.insert(factors.end(), end - first,
                     roundest(run.factor(), deviations * run.deviation(), 1));
    }
    return factors;
  }

  Matrix spread(const std::vector<double>& values) const {
    Matrix factors(sample_.actual.rows(), sample_.actual.cols());
    for (int64_t i = 0; i < factors.size(); ++i)
      factors(i) = values[group_of_(i / factors.cols(), i % factors.cols())];
    return factors;
  }

 private:
  struct Sums {
    double squares = 0;
    double products = 0;

    void add(const Sums& other) {
      squares += other.squares;
      products += other.products;
    }
    double factor() const { return squares > 0 ? products / squares : 1; }
    double deviation() const { return squares > 0 ? 1 / std::sqrt(squares) : 0; }
  };

  const OutputSample& sample_;
  std::function<int64_t(int64_t, int64_t)> group_of_;
  std::vector<Sums> sums_;
};

void factor_for_each(Suspect& suspect, const std::string& cause, const std::string& noun,
                     int64_t groups, const std::function<int64_t(int64_t, int64_t)>& group_of,
                     const reference::Indices& labels = {}) {
  if (!suspect.wants(cause, Claim::shape) || (groups == 1 && !suspect.confirming())) return;
  const GroupFactors fitted(suspect.evidence(), groups, group_of);
  for (const double deviations : {4.0, 0.25}) {
    const std::vector<double> values = fitted.values(deviations);
    const int64_t wrong = groups - std::ranges::count(values, 1.0);
    if (wrong == 0) continue;
    suspect.consider(
        cause, factors_text(noun, values, labels),
        [&](Edit& edit) { scale_output(edit, fitted.spread(values), suspect.evidence().dtype()); },
        Claim::shape, wrong);
  }
}

void factors_of_sample(Suspect& suspect, const OutputSample& sample) {
  const int64_t heads = sample.honest.heads;
  const int64_t rows = sample.actual.rows();
  factor_for_each(suspect, "head_factor", "head", heads,
                  [=](int64_t row, int64_t) { return row % heads; });
  factor_for_each(
      suspect, "row_factor", "token", rows / heads,
      [=](int64_t row, int64_t) { return row / heads; }, sample.honest.tokens(sample.tokens));
  if (heads > 1) {
    factor_for_each(
        suspect, "row_factor", "row", rows, [](int64_t row, int64_t) { return row; },
        sample.honest.rows);
  }
  factor_for_each(suspect, "channel_factor", "channel", sample.actual.cols(),
                  [](int64_t, int64_t channel) { return channel; });
}

void factors_through_span(Suspect& suspect) {
  constexpr int64_t kMostHeads = 64;
  const int64_t heads = output_heads(suspect);
  if (heads == 1 || heads > kMostHeads) return;
  suspect.solve("head_factor",
                {std::vector<double>(heads, 1), Claim::shape,
                 [](const std::vector<double>& factors) { return factors_text("head", factors); },
                 [=](Edit& edit, const std::vector<double>& factors) {
                   edit.factors = Eigen::Map<const Matrix>(factors.data(), heads, 1);
                 }});
}

// Whether each element is the right one, cut toward zero. On a coarse grid that resembles a factor,
// but a factor's results are rounded, and so some of them upward.
bool only_cut_toward_zero(const OutputSample& sample) {
  const reference::Expected& honest = sample.honest;
  const Matrix lost = honest.value.abs() - sample.actual.abs();
  const Matrix slack = honest.bound + 6 * honest.variance.sqrt();
  const Matrix& gap = sample.ulp;
  const bool direction_shows = 2 * (slack < gap / 4).count() > gap.size();
  return direction_shows && (lost >= -slack && lost <= gap + slack).all();
}

void factor_of_tensor(Suspect& suspect) {
  const DType dtype = suspect.evidence().dtype();
  const OutputSample* sample = suspect.evidence().sample();
  const auto describe = [&](const std::vector<double>& factor) {
    // One rounding that a row shares would look the same.
    const bool rounding = std::abs(factor[0] - 1) < 2 * reference::Format::of(dtype).roundoff &&
                          sample != nullptr && sample->actual.rows() < 4;
    if (rounding) return std::string();
    return factor[0] == 0 ? "an output of zeros"
                          : fmt::format("the right output times {:.6g}", factor[0]);
  };
  suspect.solve("output_factor",
                {{1}, Claim::general, describe, [=](Edit& edit, const std::vector<double>& factor) {
                   scale_output(edit, Matrix::Constant(1, 1, factor[0]), dtype);
                 }});
}

// Rounding to nearest even adds just under half a step, and the last kept bit. A conversion that
// adds half a step times that bit truncates every other value.
void truncated_output(Suspect& suspect, const OutputSample& sample) {
  for (const bool only_even : {false, true}) {
    const std::string text =
        fmt::format("{}{}", kTruncated, only_even ? ", where its last kept bit is 0" : "");
    suspect.consider(text, text, [&, only_even](Edit& edit) {
      edit.offsets = sample.actual.binaryExpr(sample.honest.value, [&](double y, double r) {
        const bool odd = std::fmod(std::abs(r) / sample.honest.grid.ulp(r), 2) >= 1;
        if (r == 0 || !std::isfinite(y) || (only_even && odd)) return 0.0;
        return -std::copysign(sample.honest.grid.ulp(y) / 2, r);
      });
    });
  }
}

}  // namespace

void try_factors(Suspect& suspect) {
  const OutputSample* sample = suspect.evidence().sample();
  if (sample == nullptr) {
    factor_of_tensor(suspect);
    return factors_through_span(suspect);
  }
  truncated_output(suspect, *sample);
  if (only_cut_toward_zero(*sample) && !suspect.confirming()) return;
  factor_of_tensor(suspect);
  factors_of_sample(suspect, *sample);
}

}  // namespace plumbline
