#include "reference/matrix.h"

#include "reference/product/product.h"
#include "reference/storage.h"

namespace plumbline::reference {
namespace {

auto fastest_multiply() {
#ifdef __x86_64__
  if (__builtin_cpu_supports("avx512dq")) return multiply_avx512;
  if (__builtin_cpu_supports("avx2") && __builtin_cpu_supports("fma")) return multiply_avx2;
#endif
  return multiply_baseline;
}

Matrix multiplied(const Eigen::Ref<const Matrix>& a, const Eigen::Ref<const Matrix>& b,
                  bool transposed) {
  static const auto multiply = fastest_multiply();
  Matrix result(a.rows(), transposed ? b.rows() : b.cols());
  multiply({a.data(), a.rows(), a.cols(), a.outerStride()},
           {b.data(), b.rows(), b.cols(), b.outerStride()}, transposed, result.data());
  return result;
}

}  // namespace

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
  for (int64_t i = 0; i < values.rows(); ++i) load_row(tensor, rows[i], &values(i, 0));
  return values;
}

Matrix load_all(const TensorView& tensor) {
  return load_rows(tensor, index_range(0, tensor.rows()));
}

void store_rows(const TensorView& tensor, std::span<const int64_t> rows, const Matrix& values) {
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
