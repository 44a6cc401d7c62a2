#include <algorithm>
#include <array>
#include <numeric>
#include <optional>

#include "reference/all_reduce/split_sums.h"
#include "reference/linear/operands.h"
#include "reference/reference.h"

namespace plumbline::reference {
namespace {

constexpr int64_t kRowsForNarrowing = 16;  // that repay narrowing the weight

// What decides whether a long fp32 sum's roundings all point one way, from a sample of each row's
// non-zero entries.
struct Magnitudes {
  Column median;
  Column tied;  // the share of pairs so nearly equal that their products round alike

  explicit Magnitudes(const Matrix& rows) : median(Column::Zero(rows.rows())), tied(median) {
    constexpr int64_t kSamples = 32;
    const int64_t step = (rows.cols() + kSamples - 1) / kSamples;
    const double near = 1 + 2 * static_cast<double>(rows.cols()) * kU;
    for (int64_t row = 0; row < rows.rows(); ++row) {
      std::array<double, kSamples> sample{};
      int64_t count = 0;
      for (int64_t i = 0; i < rows.cols(); i += step) {
        if (std::abs(rows(row, i)) > 0) sample[count++] = std::abs(rows(row, i));
      }
      if (count < 2) continue;
      std::sort(sample.begin(), sample.begin() + count);
      median(row) = sample[count / 2];
      for (int64_t high = 0, low = 0; high < count; ++high) {
        while (sample[low] * near < sample[high]) ++low;
        tied(row) +=
            2.0 * static_cast<double>(high - low) / static_cast<double>(count * (count - 1));
      }
    }
  }
};

// The share of the products too small to register in a sum of this size.
double stagnant_share(double sum_size, double typical_product) {
  if (typical_product == 0) return 0;
  return std::min(1.0, 16 * kU * sum_size / typical_product);
}

// The largest of some prefix sums: the size that the result of a split can reach.
Matrix largest_prefix(const Matrix& x, const Matrix& weight, int64_t prefixes = 8) {
  const int64_t step = (x.cols() + prefixes - 1) / prefixes;
  Matrix sum = Matrix::Zero(x.rows(), weight.rows());
  Matrix largest = sum;
  for (int64_t first = 0; first < x.cols(); first += step) {
    const int64_t count = std::min(step, x.cols() - first);
    sum += dot_rows(x.middleCols(first, count), weight.middleCols(first, count));
    largest = largest.max(sum.abs());
  }
  return largest;
}

// Whether some row's neighbouring values are alike, as an image's pixels are.
bool has_smooth_row(const Matrix& x) {
  const int64_t pairs = x.cols() - 1;
  return pairs > 0 && ((x.leftCols(pairs) * x.rightCols(pairs)).rowwise().sum() >
                       0.75 * x.square().rowwise().sum())
                          .any();
}

// Each row's runs of `size` values, as rows of their own.
Eigen::Map<const Matrix> runs_of(const Matrix& rows, int64_t size) {
  return {rows.data(), rows.size() / size, size};
}

Matrix by_row(const Column& of_runs, int64_t rows) {
  return Eigen::Map<const Matrix>(of_runs.data(), rows, of_runs.size() / rows);
}

class LinearBudget {
 public:
  LinearBudget(const ProductOperands& operands, const Request& request)
      : x_(operands.x().value),
        x_squared_(x_.square()),
        x_magnitudes_(request.detail == Detail::rough ? Matrix() : x_),
        rounds_scaled_(operands.has_scales() && request.rounds(Rounding::dequantised) &&
                       size_of(request.dtype) == 2),
        is_smooth_(has_smooth_row(x_)),
        request_(request) {
    if (request.detail == Detail::rough) {
      x_norms_ = x_squared_.rowwise().sum();
    } else if (x_.rows() >= kRowsForNarrowing) {
      narrow_squares_.emplace(x_squared_);
    }
    const Matrix& variance = operands.x().variance;
    for (int64_t i = 0; i < variance.cols(); ++i) {
      if (!(variance.col(i) == 0).all()) varying_.push_back(i);
    }
    x_variance_ = variance(index_range(0, variance.rows()), varying_);
    if (!operands.has_offsets()) return;
    run_ = std::gcd(x_.cols(), 32);
    x_sums_ = by_row(runs_of(x_, run_).rowwise().sum(), x_.rows());
    x_square_sums_ = by_row(runs_of(x_squared_, run_).rowwise().sum(), x_.rows());
  }

  // For the output columns from `first` on, whose weight rows and bias are given.
  void add(const Inexact& rows, const Row& bias, int64_t first, Expected& out) const {
    const Matrix& weight = rows.value;
    const auto depth = static_cast<double>(x_.cols());
    const Format format = request_.format();
    const Matrix weight_squared = weight.square();
    const Matrix r = out.value.middleCols(first, weight.rows());
    auto variance = out.variance.middleCols(first, weight.rows());
    auto bound = out.bound.middleCols(first, weight.rows());

    Matrix terms = narrow_squares_
                       ? dot_rows(*narrow_squares_, NarrowRows(weight_squared))
                       : products(x_norms_.size() > 0 ? x_norms_ : x_squared_, weight_squared);
    terms.rowwise() += bias.square();
    Matrix size = (r.square() + terms).sqrt();
    // A smooth input's products keep their sign for long runs, and may cancel only at the end.
    if (is_smooth_) size = (size.square() + largest_prefix(x_, weight, 48).square()).sqrt();

    // A serial sum's prefixes are on average smaller than its result; only a verdict needs the
    // worst.
    variance = kNu * (depth + 2) * size.square() / (request_.detail == Detail::rough ? 6 : 1);
    if (bias.abs().sum() > 0 && request_.rounds(Rounding::before_bias)) {
      variance += (r.rowwise() - bias).unaryExpr([&](double p) {
        return format.known_rounding_variance(p);
      });
    }
    if (request_.uses_tf32()) {
      variance += 2 * square(kTf32Step) / 3 * terms;
      bound += 2 * kTf32Step * (r.rowwise() - bias).abs();
    }
    if (request_.rounds(Rounding::partial_sums)) {
      variance += square(format.roundoff) / 3 * (terms + 2 * largest_prefix(x_, weight).square());
    }
    if (!request_.rank_starts.empty()) variance += variance_of_ranks(weight, bias);
    // Each step loses up to 2U of a prefix, which can stay well above the result for the whole sum.
    if (request_.rounds(Rounding::truncating_accumulator)) bound += kU * (1.5 * depth + 8) * size;
    if (request_.rounds(Rounding::fp16_accumulator)) {
      variance += square(Format::of(DType::f16).roundoff) / 3 * (depth / 16 + 1) *
                  (terms + largest_prefix(x_, weight).square());
    }
    if (rounds_scaled_) {
      // Each weight or input, its scale, and the product before the last scale. A scale's error is
      // that of all its values, and the few codes under it each round one way.
      variance += square(format.roundoff) * size.square();
      bound += format.roundoff / 2 * (r.rowwise() - bias).abs();
    }
    if (run_ > 0 && request_.detail != Detail::rough)
      variance += variance_of_offsets(weight_squared);
    if (rows.variance.size() > 0) variance += products(x_squared_, rows.variance);
    if (x_variance_.size() > 0) {
      variance += out.shared.middleCols(first, weight.rows()) =
          x_variance_.cols() == x_.cols()
              ? products(x_variance_, weight_squared)
              : products(x_variance_, weight_squared(index_range(0, weight.rows()), varying_));
    }
    if (request_.detail == Detail::rough) return;

    const Magnitudes weights(weight);
    for (int64_t n = 0; n < r.rows(); ++n) {
      for (int64_t m = 0; m < r.cols(); ++m) {
        const double coherent =
            stagnant_share(size(n, m), x_magnitudes_.median(n) * weights.median(m)) +
            x_magnitudes_.tied(n) * weights.tied(m);
        bound(n, m) += depth * kU * size(n, m) * coherent;
      }
    }
  }

 private:
  // Of matrices with no negative entry.
  Matrix products(const Matrix& left, const Matrix& right) const {
    if (request_.detail != Detail::rough) return dot_rows(left, right);
    return dot_rows(Matrix(left.rowwise().sum()), Matrix(right.rowwise().mean()));
  }

  // Unsigned codes and their offsets may be summed apart, a run at a time, and cancel only at the
  // end. An offset is about as large as its run's largest value.
  Matrix variance_of_offsets(const Matrix& weight_squared) const {
    const Matrix squares =
        by_row(runs_of(weight_squared, run_).rowwise().maxCoeff(), weight_squared.rows());
    return 4 * kNu * static_cast<double>(squares.cols() + 2) *
           (dot_rows(x_square_sums_, squares) + dot_rows(x_sums_, Matrix(squares.sqrt())).square());
  }

  // The first rank adds the bias, perhaps after rounding its product.
  Matrix variance_of_ranks(const Matrix& weight, const Row& bias) const {
    std::vector<Matrix> parts = rank_products(x_, weight, request_.rank_starts);
    if (bias.abs().sum() == 0) return split_variance(parts, request_);
    const Matrix before_bias = split_variance({parts[0]}, request_);
    parts[0].rowwise() += bias;
    return before_bias + split_variance(parts, request_);
  }

  const Matrix& x_;
  Matrix x_squared_;
  std::optional<NarrowRows> narrow_squares_;
  Matrix x_norms_;   // each row's sum of squares, if the budget is rough
  Indices varying_;  // the columns of x that have a variance: after requantising, only a few
  Matrix x_variance_;
  int64_t run_ = 0;                // if the weight may have offsets
  Matrix x_sums_, x_square_sums_;  // of each run
  Magnitudes x_magnitudes_;
  bool rounds_scaled_, is_smooth_;
  const Request& request_;
};

}  // namespace

template <>
std::vector<Expected> compute(const LinearParams& op, const Request& request) {
  constexpr int64_t kWeightRowsAtOnce = 96;
  const int64_t features = op.out.width();
  const ProductOperands operands(op, request);
  const Matrix& x = operands.x().value;
  std::optional<LinearBudget> budget;
  if (request.detail != Detail::value) budget.emplace(operands, request);

  std::optional<NarrowRows> changes;
  if (request.of_changes && x.rows() >= kRowsForNarrowing) changes.emplace(x);

  std::vector<Expected> outputs;
  Expected& out = outputs.emplace_back("out", request.tokens, 1, features, request);
  // Finding a scale and applying it takes a few fp32 roundings, which all the features share.
  if (operands.has_scales()) out.slope_floor = 4 * kU;
#pragma omp parallel for schedule(dynamic) if ((x.rows() + 16) * x.cols() * features > 1 << 20)
  for (int64_t first = 0; first < features; first += kWeightRowsAtOnce) {
    const int64_t count = std::min(kWeightRowsAtOnce, features - first);
    const Inexact weight = operands.weight_rows(first, count);
    const Inexact offsets = operands.offset_terms(first, count);
    const Row bias = operands.bias().segment(first, count);
    out.value.middleCols(first, count) =
        (changes ? dot_rows(*changes, NarrowRows(weight.value)) : dot_rows(x, weight.value))
            .rowwise() +
        bias;
    if (offsets.value.size() > 0) out.value.middleCols(first, count) += offsets.value;
    if (!budget) continue;
    budget->add(weight, bias, first, out);
    if (offsets.value.size() == 0) continue;
    out.variance.middleCols(first, count) += offsets.variance;
    out.shared.middleCols(first, count) += offsets.variance;
  }
  return outputs;
}

}  // namespace plumbline::reference
