#include "reference/matrix.h"

#include "reference/number.h"
#include "reference/product/product.h"
#include "reference/storage.h"
#include "reference/vector_loops.h"

namespace plumbline::reference {
namespace {

constexpr int64_t kWorthThreads = 1 << 16;

const Products& fastest_products() {
#ifdef __x86_64__
  if (__builtin_cpu_supports("avx512dq")) return kProducts_avx512;
  if (__builtin_cpu_supports("avx2") && __builtin_cpu_supports("fma")) return kProducts_avx2;
#endif
  return kProducts_baseline;
}

Matrix multiplied(const Eigen::Ref<const Matrix>& a, const Eigen::Ref<const Matrix>& b,
                  bool transposed) {
  Matrix result(a.rows(), transposed ? b.rows() : b.cols());
  fastest_products().wide({a.data(), a.rows(), a.cols(), a.outerStride()},
                          {b.data(), b.rows(), b.cols(), b.outerStride()}, transposed,
                          result.data());
  return result;
}

// Returns what it divided by: a power of two, or 1 for a row of zeros or with no finite size.
PLUMBLINE_VECTOR_LOOPS double narrow_row(const double* values, int64_t count, float* narrow) {
  double largest = 0;
#pragma omp simd reduction(max : largest)
  for (int64_t i = 0; i < count; ++i) largest = greater(largest, std::abs(values[i]));
  const double scale = std::isnormal(largest) ? std::ldexp(1, std::ilogb(largest)) : 1;
  const double inverse = 1 / scale;
#pragma omp simd
  for (int64_t i = 0; i < count; ++i) narrow[i] = static_cast<float>(values[i] * inverse);
  return scale;
}

}  // namespace

NarrowRows::NarrowRows(const Matrix& rows) : values(rows.rows(), rows.cols()), scales(rows.rows()) {
#pragma omp parallel for if (rows.size() > kWorthThreads)
  for (int64_t i = 0; i < rows.rows(); ++i)
    scales(i) = narrow_row(&rows(i, 0), rows.cols(), &values(i, 0));
}

Matrix dot_rows(const NarrowRows& a, const NarrowRows& b) {
  decltype(NarrowRows::values) result(a.values.rows(), b.values.rows());
  const int64_t depth = a.values.cols();
  fastest_products().narrow({a.values.data(), result.rows(), depth, depth},
                            {b.values.data(), result.cols(), depth, depth}, true, result.data());
  return (result.cast<double>().colwise() * a.scales).rowwise() * b.scales.transpose();
}

Matrix zeros(int64_t rows, int64_t columns) {
  Matrix matrix(rows, columns);
#pragma omp parallel for if (matrix.size() > kWorthThreads)
  for (int64_t i = 0; i < rows; ++i) matrix.row(i).setZero();
  return matrix;
}

Indices index_range(int64_t first, int64_t count, int64_t step) {
  Indices indices(count);
  for (int64_t i = 0; i < count; ++i) indices[i] = first + i * step;
  return indices;
}

Indices rows_of_tokens(std::span<const int64_t> tokens, int64_t heads) {
  Indices rows;
  rows.reserve(tokens.size() * heads);
  for (const int64_t token : tokens) {
    for (int64_t head = 0; head < heads; ++head) rows.push_back(token * heads + head);
  }
  return rows;
}

Matrix load_rows(const TensorView& tensor, std::span<const int64_t> rows) {
  Matrix values(rows.size(), tensor.width());
#pragma omp parallel for if (values.size() > kWorthThreads)
  for (int64_t i = 0; i < values.rows(); ++i) load_row(tensor, rows[i], &values(i, 0));
  return values;
}

Matrix load_all(const TensorView& tensor) {
  return load_rows(tensor, index_range(0, tensor.rows()));
}

void store_rows(const TensorView& tensor, std::span<const int64_t> rows, const Matrix& values) {
#pragma omp parallel for if (values.size() > kWorthThreads)
  for (int64_t i = 0; i < values.rows(); ++i) store_row(tensor, rows[i], &values(i, 0));
}

TensorView view_of(const Matrix& matrix) {
  return TensorView::dense(const_cast<double*>(matrix.data()), DType::f64,
                           {matrix.rows(), matrix.cols()});
}

Matrix product(const Eigen::Ref<const Matrix>& a, const Eigen::Ref<const Matrix>& b) {
  return multiplied(a, b, false);
}

Matrix dot_rows(const Eigen::Ref<const Matrix>& a, const Eigen::Ref<const Matrix>& b) {
  return multiplied(a, b, true);
}

Row softmax_of(const Row& logits) {
  const Row powers = (logits - logits.maxCoeff()).unaryExpr([](double x) { return std::exp(x); });
  return powers / powers.sum();
}

}  // namespace plumbline::reference
