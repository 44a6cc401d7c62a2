#include "python/native/simulated_budget.h"

#include <algorithm>
#include <bit>
#include <cmath>

namespace plumbline {
namespace {

using reference::kU;
using reference::square;

// The members' deviation is an estimate, and an honest kernel is not the reference's very program.
constexpr double kSafety = 2;
// Of an element's variance, the share that the RMS test takes as common to its row, whatever the
// members say. The bias test sees one direction only, which they measure, and takes its square.
constexpr double kRowShare = 1.0 / 16;
constexpr double kUnbounded = 1e100;  // an error, as of a member that is not finite
constexpr int64_t kParallelFrom = 1 << 14;
// Elements. Beyond these, a row is judged only if a quick test cannot clear it.
constexpr int64_t kSample = 1 << 15;

inline double finite_or_zero(double x) { return std::abs(x) < 1e150 ? x : 0; }

inline double error_of(double member, double value) {
  const double error = member - value;
  const double bounded = std::abs(error) < kUnbounded ? error : kUnbounded;
  return std::abs(value) < 1e150 ? bounded : 0;
}

// Returns the row's common relative error, as its numerator and denominator. The weights keep both
// huge and tiny elements from dominating it.
__attribute__((target_clones("avx2", "default"))) std::array<double, 2> gather_row(
    const double* member, const double* value, double* squares, double* errors, int64_t width) {
  double size = 0;
#pragma omp simd reduction(+ : size)
  for (int64_t i = 0; i < width; ++i) size += std::abs(finite_or_zero(value[i]));
  const double typical = square(size / static_cast<double>(width)) + 1e-200;
  double product = 0;
  double norm = 1e-200;
#pragma omp simd reduction(+ : product, norm)
  for (int64_t i = 0; i < width; ++i) {
    const double r = finite_or_zero(value[i]);
    const double error = error_of(member[i], value[i]);
    const double weight = r / (r * r + typical);
    errors[i] = error;
    squares[i] += error * error;
    product += weight * (error < kUnbounded ? error : 0);
    norm += weight * r;
  }
  return {product, norm};
}

// A few members can all be small by chance, so an element gets some of its row's variance. That is
// limited to 8 times its own deviation, or a row's small elements would go unjudged. But a zero, or
// an element that no member moved, may lie just behind a kink such as ReLU's.
__attribute__((target_clones("avx2", "default"))) void floored_variance(
    const double* squares, const double* value, double members, double* variance, int64_t width) {
  double sum = 0;
#pragma omp simd reduction(+ : sum)
  for (int64_t i = 0; i < width; ++i) sum += squares[i] < kUnbounded * kUnbounded ? squares[i] : 0;
  const double floor = sum / static_cast<double>(width) / 8;
  const double factor = square(kSafety) / members;
#pragma omp simd
  for (int64_t i = 0; i < width; ++i) {
    const double own = squares[i];
    const double r = finite_or_zero(value[i]);
    const double limit = own * r != 0 ? 64 * own : floor;
    const double least = limit < floor ? limit : floor;
    variance[i] = factor * (own > least ? own : least) + square(kSafety * kU * r);
  }
}

// How many elements are beyond half their limit, and the sums of the RMS and bias tests. It leaves
// out allowances, and so errs on the strict side.
__attribute__((target_clones("avx2", "default"))) std::array<double, 4> screen_row(
    const double* actual, const double* value, const double* variance, double roundoff,
    int64_t width) {
  double outside = 0;
  double squares = 0;
  double bias = 0;
  double bias_variance = 0;
#pragma omp simd reduction(+ : outside, squares, bias, bias_variance)
  for (int64_t i = 0; i < width; ++i) {
    const double r = value[i];
    const double error = actual[i] - r;
    const double half_gap =
        roundoff * std::bit_cast<double>(std::bit_cast<uint64_t>(r) & 0x7ff0000000000000);
    const double excess = std::abs(error) - half_gap;
    const double precision = 1 / (variance[i] + half_gap * half_gap / 3 + 1e-200);
    outside += excess * std::abs(excess) <= 9 * variance[i] ? 0 : 1;
    outside += variance[i] < kUnbounded ? 0 : 1;
    squares += error * error * precision;
    bias += r * error * precision;
    bias_variance += r * r * precision;
  }
  return {outside, squares, bias, bias_variance};
}

}  // namespace

struct SimulatedBudget::Row {
  explicit Row(int64_t width) : expected("", {0}, 1, width, {}), actual(1, width) {
    expected.emulated.resize(1, width);
  }

  reference::Expected expected;
  reference::Matrix actual;
  int64_t unjudged = 0;
};

SimulatedBudget::SimulatedBudget(std::span<const double> value, int64_t width)
    : width_(width),
      rows_(std::ssize(value) / width),
      value_(std::ssize(value)),
      row_slopes_(rows_) {
#pragma omp parallel for if (rows_ * width_ > kParallelFrom)
  for (int64_t row = 0; row < rows_; ++row)
    std::copy_n(&value[row * width_], width_, &value_[row * width_]);
}

void SimulatedBudget::add(const double* member) {
  const bool first = members_++ == 0;
  squares_.resize(value_.size());
  emulated_error_.resize(value_.size());
  std::vector<std::array<double, 2>> slopes(rows_);
#pragma omp parallel if (rows_ * width_ > kParallelFrom)
  {
    std::vector<double> unused(first ? 0 : width_);
#pragma omp for
    for (int64_t row = 0; row < rows_; ++row) {
      const int64_t at = row * width_;
      if (first) std::fill_n(&squares_[at], width_, 0.0);
      slopes[row] = gather_row(member + at, &value_[at], &squares_[at],
                               first ? &emulated_error_[at] : unused.data(), width_);
      row_slopes_[row] += square(slopes[row][0] / slopes[row][1]);
    }
  }
  std::array<double, 2> whole{};
  for (const auto& [product, norm] : slopes) whole = {whole[0] + product, whole[1] + norm};
  slopes_ += square(whole[0] / whole[1]);
}

void SimulatedBudget::add_jumping(const double* member) {
  reach_.resize(value_.size());
  for (int64_t i = 0; i < value_.size(); ++i)
    reach_[i] = std::max(reach_[i], std::abs(error_of(member[i], value_[i])));
}

void SimulatedBudget::variance_of(int64_t row, double* variance) const {
  if (members_ == 0) {
    std::fill_n(variance, width_, 0.0);
    return;
  }
  floored_variance(&squares_[row * width_], &value_[row * width_], static_cast<double>(members_),
                   variance, width_);
}

void SimulatedBudget::write_variance(double* variance) const {
  for (int64_t row = 0; row < rows_; ++row) variance_of(row, variance + row * width_);
}

bool SimulatedBudget::is_clearly_right(int64_t row, const Actual& actual, double* variance) const {
  if (actual.scale != 1) return false;
  variance_of(row, variance);
  const auto [outside, squares, bias, bias_variance] =
      screen_row(actual.values + row * width_, &value_[row * width_], variance,
                 std::max(actual.grid.compute.roundoff, actual.grid.storage.roundoff), width_);
  return outside == 0 && squares <= 2 * static_cast<double>(width_) &&
         square(bias) <= 16 * bias_variance;
}

void SimulatedBudget::load(int64_t row, const Actual& actual, Row& loaded) const {
  reference::Expected& expected = loaded.expected;
  const double members = std::max(static_cast<double>(members_), 1.0);
  const double row_slope = square(kSafety * actual.scale) * row_slopes_[row] / members;
  const double largest = std::min(actual.grid.compute.largest, actual.grid.storage.largest);
  expected.grid = actual.grid;
  expected.slope_floor =
      actual.scale * 4 * (std::sqrt(slopes_ / members) + (members_ > 0 ? kU : 0));
  variance_of(row, expected.variance.data());
  for (int64_t i = 0, at = row * width_; i < width_; ++i, ++at) {
    double r = value_[at];
    double y = actual.values[at];
    double& variance = expected.variance(0, i);
    const double deviation = std::sqrt(variance);
    const double jump = reach_.empty() ? 0 : std::max(reach_[at] - 3 * deviation / kSafety, 0.0);
    const bool unjudged = (std::isnan(r) && std::isnan(y)) || deviation + jump > kUnbounded / 100;
    const bool overflows = std::isinf(y) && std::copysign(1.0, y) * r + 6 * deviation > largest;
    loaded.unjudged += unjudged ? 1 : 0;
    if (unjudged || overflows) r = y = 0;
    variance *= square(actual.scale);
    loaded.actual(0, i) = y;
    expected.value(0, i) = r;
    expected.shared(0, i) =
        std::min(variance, kRowShare * variance + row_slope * square(finite_or_zero(r)));
    expected.bound(0, i) = 1.5 * jump * actual.scale;
    expected.emulated(0, i) = r + (members_ > 0 ? emulated_error_[at] * actual.scale : 0);
  }
  expected.finish();
  double coherent = 0;
  for (int64_t i = 0; i < width_; ++i) {
    const double variance = expected.variance(0, i);
    const double common = square(kRowShare) * variance + row_slope * square(expected.value(0, i));
    coherent +=
        finite_or_zero(std::abs(expected.weight(0, i)) * std::sqrt(std::min(variance, common)));
  }
  expected.shared_variance(0) = square(coherent);
}

// A row that was picked for its errors would skew the tensor's sums, so it is tested alone.
SimulatedBudget::Outcome SimulatedBudget::judge_rows(const Actual& actual) const {
  constexpr int64_t kParts = 16;  // a fixed number, so that the sums do not depend on the threads
  const int64_t stride = rows_ * width_ / kSample | 1;
  std::array<Judge, kParts> samples;
  std::array<Verdict, kParts> suspects;
  int64_t unjudged = 0;
  int64_t non_finite = 0;
#pragma omp parallel for if (rows_ * width_ > kParallelFrom) reduction(+ : unjudged, non_finite)
  for (int64_t part = 0; part < kParts; ++part) {
    const int64_t first = rows_ * part / kParts;
    const int64_t end = rows_ * (part + 1) / kParts;
    if (first == end) continue;
    Row loaded(width_);
    for (int64_t row = first; row < end; ++row) {
      const bool sampled = row % stride == 0;
      if (!sampled && is_clearly_right(row, actual, loaded.expected.variance.data())) continue;
      load(row, actual, loaded);
      Judge alone;
      (sampled ? samples[part] : alone).add(loaded.expected, loaded.actual, 0, row);
      const Verdict verdict = alone.verdict();
      non_finite += verdict.non_finite;
      if (verdict.error_over_budget > suspects[part].error_over_budget) suspects[part] = verdict;
    }
    unjudged += loaded.unjudged;
  }
  for (int64_t part = 1; part < kParts; ++part) samples[0].add(samples[part]);
  Verdict verdict = samples[0].verdict();
  non_finite += verdict.non_finite;
  verdict = std::max(
      verdict, std::ranges::max(suspects, {}, &Verdict::error_over_budget),
      [](const Verdict& a, const Verdict& b) { return a.error_over_budget < b.error_over_budget; });
  verdict.non_finite = non_finite;
  verdict.elements = rows_ * width_;
  return {verdict, verdict.elements - unjudged};
}

SimulatedBudget::Outcome SimulatedBudget::judge(const Actual& actual) const {
  Outcome outcome = judge_rows(actual);
  if (!outcome.verdict.passed()) return outcome;
  Row loaded(width_);
  bool has_signal = false;
  for (int64_t row = 0; row < rows_; ++row) {
    load(row, actual, loaded);
    for (int64_t i = 0; i < width_; ++i) {
      if (element_over_budget(loaded.expected, 0, i, 0) > 1) return outcome;
      has_signal |= actual.grid.round(loaded.expected.value(0, i)) != 0;
    }
  }
  const std::vector<double> zeros(value_.size());
  outcome.blunt =
      has_signal && judge_rows({zeros.data(), actual.grid, actual.scale}).verdict.passed();
  return outcome;
}

ErrorMap SimulatedBudget::map_errors(const Actual& actual, int64_t sequences) const {
  ErrorMap map(sequences, rows_ / sequences, 1, width_);
  Row loaded(width_);
  std::vector<double> shares(width_);
  for (int64_t row = 0; row < rows_; ++row) {
    load(row, actual, loaded);
    for (int64_t i = 0; i < width_; ++i)
      shares[i] = element_over_budget(loaded.expected, 0, i, loaded.actual(0, i));
    map.add(row, shares);
  }
  return map;
}

}  // namespace plumbline
