#pragma once

#include <Eigen/Core>
#include <cstdint>
#include <span>
#include <vector>

#include "kernels/api/tensor.h"

namespace plumbline::reference {

using Matrix = Eigen::Array<double, Eigen::Dynamic, Eigen::Dynamic, Eigen::RowMajor>;
using Row = Eigen::Array<double, 1, Eigen::Dynamic>;
using Column = Eigen::ArrayXd;
using Indices = std::vector<int64_t>;

// first, first + step, ...
Indices index_range(int64_t first, int64_t count, int64_t step = 1);
// The rows of a tensor that has `heads` rows for each token.
Indices rows_of_tokens(std::span<const int64_t> tokens, int64_t heads);

Matrix zeros(int64_t rows, int64_t columns);
Matrix load_rows(const TensorView& tensor, std::span<const int64_t> rows);
Matrix load_all(const TensorView& tensor);
void store_rows(const TensorView& tensor, std::span<const int64_t> rows, const Matrix& values);
TensorView view_of(const Matrix& matrix);

// a b, and a b^T.
Matrix product(const Eigen::Ref<const Matrix>& a, const Eigen::Ref<const Matrix>& b);
Matrix dot_rows(const Eigen::Ref<const Matrix>& a, const Eigen::Ref<const Matrix>& b);

// Rows in fp32, each over a scale of its own, for a product that need have only a few digits: a
// variance, or the effect of a small change. That is twice as fast.
struct NarrowRows {
  explicit NarrowRows(const Matrix& rows);

  Eigen::Array<float, Eigen::Dynamic, Eigen::Dynamic, Eigen::RowMajor> values;
  Column scales;
};
Matrix dot_rows(const NarrowRows& a, const NarrowRows& b);

Row softmax_of(const Row& logits);

}  // namespace plumbline::reference
