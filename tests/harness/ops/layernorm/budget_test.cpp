#include <gtest/gtest.h>

#include "reference/storage.h"
#include "tests/harness/ops/layernorm/rows.h"

namespace plumbline::layernorm_test {
namespace {

using Floats = std::vector<float>;

struct Moments {
  float mean = 0, variance = 0;
};

float mean_of(const Floats& x, const auto& term) {
  float sum = 0;
  for (const float value : x) sum += term(value);
  return sum / static_cast<float>(x.size());
}

Moments two_pass(const Floats& x) {
  const float mean = mean_of(x, [](float y) { return y; });
  return {mean, mean_of(x, [&](float y) { return (y - mean) * (y - mean); })};
}

// Each lane takes every kLanes-th value, and Chan's formula merges them.
template <size_t kLanes>
Moments welford(const Floats& x) {
  float count = 0, mean = 0, squares = 0;
  for (size_t lane = 0; lane < std::min(kLanes, x.size()); ++lane) {
    float own_count = 0, own_mean = 0, own_squares = 0;
    for (size_t i = lane; i < x.size(); i += kLanes) {
      const float step = x[i] - own_mean;
      own_mean += step / ++own_count;
      own_squares += step * (x[i] - own_mean);
    }
    const float step = own_mean - mean;
    const float share = own_count / (count + own_count);
    squares += own_squares + step * step * count * share;
    mean += step * share;
    count += own_count;
  }
  return {mean, squares / count};
}

// With the best sums that fp32 can hold, so that only the formula is at fault.
Moments difference_of_moments(const Floats& x) {
  const auto row = Eigen::Map<const Eigen::ArrayXf>(x.data(), std::ssize(x)).cast<double>();
  const auto mean = static_cast<float>(row.mean());
  return {mean, static_cast<float>(row.square().mean()) - mean * mean};
}

Moments unbiased(const Floats& x) {
  const auto count = static_cast<float>(x.size());
  return {two_pass(x).mean, two_pass(x).variance * count / (count - 1)};
}

struct ToyNorm {
  Moments (*moments)(const Floats&) = two_pass;
  Rounding rounding = Rounding::none;
  bool scales_first = false;  // x * factor - mean * factor
  bool eps_outside = false;

  Verdict run(const Problem& problem, Rounding declared) const {
    const auto& op = std::get<LayerNormParams>(problem.op);
    const auto at = [&](Rounding point, float y) {
      return has(rounding, point) ? static_cast<float>(reference::Format::of(op.x.dtype).round(y))
                                  : y;
    };
    const reference::Matrix rows = reference::load_all(op.x);
    for (int64_t row = 0; row < rows.rows(); ++row) {
      Floats x(rows.row(row).begin(), rows.row(row).end());
      const auto [mean, variance] = moments(x);
      const float root = eps_outside ? std::sqrt(variance) + op.eps : std::sqrt(variance + op.eps);
      const float factor = at(Rounding::reciprocal_rms, 1 / root);
      for (int64_t i = 0; i < rows.cols(); ++i) {
        x[i] = at(Rounding::normalised,
                  scales_first ? x[i] * factor - mean * factor : (x[i] - mean) * factor);
        if (op.weight)
          x[i] =
              at(Rounding::before_bias, x[i] * static_cast<float>(reference::load(op.weight, i)));
        if (op.bias) x[i] += static_cast<float>(reference::load(op.bias, i));
      }
      reference::store_row(op.out, row, x.data());
    }
    return verdict_on(problem.op, declared);
  }
  Verdict run(const Problem& problem) const { return run(problem, rounding); }
};

constexpr Rounding kEachStep =
    Rounding::normalised | Rounding::reciprocal_rms | Rounding::before_bias;

TEST(LayerNormBudget, PassesHonestKernelsOnEveryKindOfRow) {
  const ToyNorm toys[] = {{two_pass},
                          {welford<1>},
                          {.moments = welford<8>, .scales_first = true},
                          {two_pass, Rounding::normalised},
                          {welford<32>, kEachStep}};
  int turn = 0;
  for (const DType dtype : kComputeDTypes) {
    for (const RowKind& kind : kRowKinds) {
      for (const int64_t width : {1, 2, 7, 100, 4096}) {
        ++turn;
        const Problem problem = make_rows(dtype, {4, width}, kind, turn % 4 > 0, turn % 3 > 0);
        for (const ToyNorm& toy : toys) {
          const Verdict verdict = toy.run(problem);
          EXPECT_TRUE(verdict.passed())
              << name_of(dtype) << ", " << kind.name << ", width " << width << ", kernel "
              << &toy - toys << ": " << describe(verdict);
        }
      }
    }
  }
}

TEST(LayerNormBudget, FailsTheDifferenceOfMomentsOnAnOffset) {
  for (const DType dtype : {DType::f32, DType::f16}) {
    for (const int64_t width : {64, 768, 4096, 16384})
      EXPECT_FALSE(
          ToyNorm{difference_of_moments}.run(make_rows(dtype, {4, width}, kOffsetRows)).passed())
          << name_of(dtype) << ", width " << width;
  }
}

TEST(LayerNormBudget, FailsTheUnbiasedVariance) {
  for (const int64_t width : {64, 768, 4096, 8192})
    EXPECT_FALSE(ToyNorm{unbiased}.run(make_rows(DType::f32, {1, width}, kRandomRows)).passed())
        << width;
}

TEST(LayerNormBudget, FailsEpsOutsideTheRoot) {
  const ToyNorm toy = {.eps_outside = true};
  EXPECT_FALSE(toy.run(make_rows(DType::f32, {4, 768}, kRandomRows)).passed());
  for (const DType dtype : kComputeDTypes)
    EXPECT_FALSE(toy.run(make_rows(dtype, {1, 4096}, kSmallRows), kEachStep).passed());
}

TEST(LayerNormBudget, FailsARoundingThatIsNotDeclared) {
  for (const Rounding point :
       {Rounding::normalised, Rounding::reciprocal_rms, Rounding::before_bias}) {
    EXPECT_FALSE(ToyNorm{.rounding = point}
                     .run(make_rows(DType::bf16, {4, 768}, kRandomRows), Rounding::none)
                     .passed());
  }
}

}  // namespace
}  // namespace plumbline::layernorm_test
