#include "reference/expected.h"

#include <utility>

#include "reference/vector_loops.h"

namespace plumbline::reference {
namespace {

PLUMBLINE_VECTOR_LOOPS void finish_row(Expected& out, int64_t row) {
  const Grid grid = out.grid;
  const int64_t width = out.value.cols();
  const double* value = &out.value(row, 0);
  const double* variance = &out.variance(row, 0);
  const double* shared = &out.shared(row, 0);
  const double* emulated = out.emulated.size() > 0 ? &out.emulated(row, 0) : value;
  double* bound = &out.bound(row, 0);
  double* spread = &out.spread(row, 0);
  double* weight = &out.weight(row, 0);
  double shared_deviation = 0;
#pragma omp simd reduction(+ : shared_deviation)
  for (int64_t i = 0; i < width; ++i) {
    const double r = value[i];
    const double b =
        bound[i] + (kSmallestNormal + (grid.storage_rounds(r) ? grid.compute.ulp(r) / 2 : 0));
    const double gap = grid.ulp(std::abs(r) + std::sqrt(variance[i]) + b);
    // Two roundings in a row are not independent where a row's values are all alike.
    const double total =
        greater(variance[i] + greater(square(gap) * (1.0 / 12), square(grid.round(r) - r)),
                square(grid.round(emulated[i]) - r));
    const double w = std::abs(r) < kInfinity ? r / (total + square(b)) : 0;
    bound[i] = b;
    spread[i] = total;
    weight[i] = w;
    shared_deviation += std::abs(w) * std::sqrt(shared[i]);
  }
  out.shared_variance(row) = square(shared_deviation);
}

}  // namespace

Matrix Request::load_variance(std::string_view input, const Indices& rows, int64_t width) const {
  const TensorView variance = variance_of(input);
  if (variance) return load_rows(variance, rows);
  return zeros(std::ssize(rows), width);
}

Expected::Expected(std::string_view operand, Indices rows, int64_t heads, int64_t width,
                   const Request& request)
    : operand(operand),
      rows(std::move(rows)),
      heads(heads),
      grid{request.format(), Format::of(request.storage)},
      value(zeros(std::ssize(this->rows), width)) {
  if (request.detail == Detail::value) return;
  for (Matrix* part : {&variance, &shared, &bound}) *part = zeros(value.rows(), width);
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
#pragma omp parallel for if (value.size() > 1 << 14)
  for (int64_t row = 0; row < value.rows(); ++row) finish_row(*this, row);
}

}  // namespace plumbline::reference
