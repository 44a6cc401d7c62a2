// LayerNorm is RMSNorm of the deviations d = x - mean, and has that budget. Besides, an fp32 mean
// is off by an amount that grows with x and not with d, which shifts a whole row.

#include "reference/reference.h"
#include "reference/rmsnorm/reciprocal_rms.h"

namespace plumbline::reference {
namespace {

struct CentredRow {
  Row d;
  double total;   // N * eps, plus the sum of d^2
  double factor;  // n = d * factor

  CentredRow(const Row& x, double eps)
      : d(x - x.mean()),
        total(std::max(d.square().sum() + static_cast<double>(x.size()) * eps, kSmallestNormal)),
        factor(std::sqrt(static_cast<double>(x.size()) / total)) {}
};

// An error that is common to a row: n becomes n * (1 + stretch) + shift.
struct CommonError {
  double variance = 0;
  double bound = 0;

  double reach() const { return bound + 6 * std::sqrt(variance); }
};

// How far the roundings of Welford's running means move the mean and the sum of d^2. Where a row
// has few values or a trend, they all point one way. The worst over the numbers of vector lanes
// that leave each lane enough steps for that to exceed the variance.
struct WelfordDrift {
  double mean = 0;
  double squares = 0;

  WelfordDrift(const Row& x, const Row& d) {
    for (int64_t lanes = 1; 9 * lanes * lanes < x.size(); lanes *= 2) {
      Row means = Row::Zero(lanes), counts = means;
      double sum = 0;
      for (int64_t i = 0, lane = 0; i < x.size(); lane = ++i & (lanes - 1)) {
        const double step = x(i) - means(lane);
        means(lane) = Format::of(DType::f32).nearest(means(lane) + step / ++counts(lane));
        sum += step * (x(i) - means(lane));
      }
      const double merged = (counts * means).sum() / counts.sum();
      sum += (counts * (means - merged).square()).sum();
      mean = std::max(mean, std::abs(merged - x.mean()));
      squares = std::max(squares, std::abs(sum - d.square().sum()));
    }
  }
};

// In any order, the square of the k-th running sum is at most k * sum(x^2). Welford's running mean
// is that sum over k, and k / N of its error lasts, so it has the same variance.
CommonError shift_of(const Row& x, const Row& x_variance, double factor,
                     const WelfordDrift& drift) {
  const auto width = static_cast<double>(x.size());
  return {square(factor) * (kNu * (width / 2 + 4) * x.square().mean() + x_variance.mean() / width),
          factor * std::max(coherent_sum_error(x) / width, drift.mean)};
}

// Welford's update takes each deviation from a running mean. If that is rounded by e once k values
// are in, the sum of squares moves by 2e times the sum of their d. This gives the sum of the
// squares of those sums: in the row's order, in a random one, and for vector lanes whose means
// differ.
double squared_running_deviations(const Row& d) {
  constexpr int64_t kLanes = 16;
  std::array<double, kLanes> by_lane{};
  double running = 0;
  double squares = static_cast<double>(d.size()) / 4 * d.square().sum();
  for (int64_t i = 0; i < d.size(); ++i) {
    running += d(i);
    by_lane[i % kLanes] += d(i);
    squares += square(running) + kLanes * square(by_lane[i % kLanes]);
  }
  return squares;
}

CommonError stretch_of(const Row& x, const Row& x_variance, const CentredRow& row,
                       const WelfordDrift& drift, const CommonError& shift,
                       const Request& request) {
  const double of_squares = kNu * x.square().mean() * squared_running_deviations(row.d) +
                            (row.d.square() * x_variance).sum();
  // About a mean that is off, the mean square of n grows by the square of the shift.
  const double by_shift = 1 - 1 / std::sqrt(1 + square(shift.reach()));
  const double by_drift = drift.squares / row.total;  // twice its first-order effect
  return {reciprocal_rms_variance(static_cast<double>(x.size())) + of_squares / square(row.total),
          reciprocal_rms_bound(row.d.square(), row.total, request) + by_shift + by_drift};
}

class LayerNormBudget {
 public:
  LayerNormBudget(const LayerNormParams& op, const Request& request, const Row& weight,
                  const Row& bias, Expected& out)
      : op_(op),
        request_(request),
        weight_(weight),
        bias_(bias),
        out_(out),
        n_(out.value),
        shift_variance_(out.value.rows()),
        stretch_variance_(out.value.rows()) {
    out.emulated.resizeLike(out.value);
  }

  void add_row(int64_t i, const Row& x, const Row& x_variance) {
    const CentredRow row(x, op_.eps);
    const Row n = n_.row(i) = row.d * row.factor;
    const WelfordDrift drift(x, row.d);
    const CommonError shift = shift_of(x, x_variance, row.factor, drift);
    const CommonError stretch = stretch_of(x, x_variance, row, drift, shift, request_);
    shift_variance_(i) = shift.variance;
    stretch_variance_(i) = stretch.variance;
    const double turned = turned_roundings_bound(n, stretch.reach() + shift.reach(), request_);
    out_.bound.row(i) = weight_.abs() * (shift.bound + n.abs() * (stretch.bound + turned));
    out_.shared.row(i) = weight_.square() * (shift.variance + n.square() * stretch.variance);

    // A kernel may scale x before it takes the mean off, and so round x * factor.
    Row variance = weight_.square() *
                   (4 * kNu * n.square() + square(row.factor) * (kNu * x.square() + x_variance));
    const Format format = request_.format();
    const auto rounded = [&](const Row& values, const Row& gain) -> Row {
      variance += gain.square() *
                  values.unaryExpr([&](double y) { return format.known_rounding_variance(y); });
      return values.unaryExpr([&](double y) { return format.nearest(y); });
    };
    Row product = weight_ * (request_.rounds(Rounding::normalised) ? rounded(n, weight_) : n);
    if (op_.weight && op_.bias && request_.rounds(Rounding::before_bias))
      product = rounded(product, Row::Ones(n.size()));
    out_.variance.row(i) = out_.shared.row(i) + variance + kNu * out_.value.row(i).square();
    out_.emulated.row(i) = product + bias_;
  }

  // The n sum to zero, so a shift all but cancels in the bias test, which a stretch does not.
  void project_common_errors() {
    out_.finish();
    const Matrix reach = out_.weight.rowwise() * weight_;
    out_.shared_variance = shift_variance_ * reach.rowwise().sum().square() +
                           stretch_variance_ * (reach * n_).rowwise().sum().square();
  }

 private:
  const LayerNormParams& op_;
  const Request& request_;
  const Row &weight_, &bias_;
  Expected& out_;
  Matrix n_;
  Column shift_variance_, stretch_variance_;
};

}  // namespace

template <>
std::vector<Expected> compute(const LayerNormParams& op, const Request& request) {
  const int64_t heads = op.x.rank == 3 ? op.x.shape[1] : 1;
  const int64_t width = op.x.width();
  const Indices rows = rows_of_tokens(request.tokens, heads);
  const Row weight = op.weight ? Row(load_all(op.weight)) : Row(Row::Ones(width));
  const Row bias = op.bias ? Row(load_all(op.bias)) : Row(Row::Zero(width));
  const Matrix x = load_rows(op.x, rows);

  std::vector<Expected> outputs;
  Expected& out = outputs.emplace_back("out", rows, heads, width, request);
  for (int64_t i = 0; i < x.rows(); ++i) {
    const CentredRow row(x.row(i), op.eps);
    out.value.row(i) = row.d * row.factor * weight + bias;
  }
  if (request.detail == Detail::value) return outputs;

  const Matrix x_variance = request.load_variance("x", rows, width);
  LayerNormBudget budget(op, request, weight, bias, out);
#pragma omp parallel for if (x.size() > 1 << 15)
  for (int64_t i = 0; i < x.rows(); ++i) budget.add_row(i, x.row(i), x_variance.row(i));
  if (request.detail == Detail::budget) budget.project_common_errors();
  return outputs;
}

}  // namespace plumbline::reference
