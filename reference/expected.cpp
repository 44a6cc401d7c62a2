#include "reference/expected.h"

#include <utility>

namespace plumbline::reference {

Matrix Request::load_variance(std::string_view input, const Indices& rows, int64_t width) const {
  const TensorView variance = variance_of(input);
  if (variance) return load_rows(variance, rows);
  return Matrix::Zero(std::ssize(rows), width);
}

Expected::Expected(std::string_view operand, Indices rows, int64_t heads, int64_t width,
                   const Request& request)
    : operand(operand),
      rows(std::move(rows)),
      heads(heads),
      grid{request.format(), Format::of(request.storage)},
      value(Matrix::Zero(std::ssize(this->rows), width)) {
  if (request.detail != Detail::value) variance = shared = bound = value;
}

Indices Expected::tokens(const Indices& requested) const {
  if (own_token_count == 0) return requested;
  Indices own;
  for (size_t i = 0; i < rows.size(); i += heads) own.push_back(rows[i] / heads);
  return own;
}

void Expected::finish() {
  spread.resizeLike(value);
  weight.resizeLike(value);
  shared_variance.resize(value.rows());
#pragma omp parallel for if (value.size() > 1 << 16)
  for (int64_t row = 0; row < value.rows(); ++row) {
    double shared_deviation = 0;
    for (int64_t i = 0; i < value.cols(); ++i) {
      const double r = value(row, i);
      double& b = bound(row, i);
      b += kSmallestNormal + (grid.storage_rounds(r) ? grid.compute.ulp(r) / 2 : 0);
      const double gap = grid.ulp(std::abs(r) + std::sqrt(variance(row, i)) + b);
      spread(row, i) = variance(row, i) + std::max(square(gap) / 12, square(grid.round(r) - r));
      // Two roundings in a row are not independent where a row's values are all alike.
      if (emulated.size() > 0)
        spread(row, i) = std::max(spread(row, i), square(grid.round(emulated(row, i)) - r));
      weight(row, i) = std::isfinite(r) ? r / (spread(row, i) + square(b)) : 0;
      shared_deviation += std::abs(weight(row, i)) * std::sqrt(shared(row, i));
    }
    shared_variance(row) = square(shared_deviation);
  }
}

}  // namespace plumbline::reference
