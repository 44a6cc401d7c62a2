#include <bit>

#include "reference/reference.h"

namespace plumbline::reference {

template <>
std::vector<Expected> compute(const HadamardParams& op, const Request& request) {
  const auto order = static_cast<double>(op.order);
  const double factor = 1 / std::sqrt(order);
  Matrix rotation(op.order, op.order);
  for (int64_t i = 0; i < op.order; ++i) {
    for (int64_t j = 0; j < op.order; ++j)
      rotation(i, j) = std::popcount(static_cast<uint64_t>(i & j)) % 2 == 0 ? factor : -factor;
  }

  const int64_t width = op.x.width();
  const Matrix x = load_rows(op.x, request.tokens);
  Expected out("out", request.tokens, 1, width, request);
  for (int64_t first = 0; first < width; first += op.order)
    out.value.middleCols(first, op.order) = product(x.middleCols(first, op.order), rotation);
  if (request.detail == Detail::value) return only(std::move(out));

  // Butterflies round log2(order) times, but a matrix product rounds once for each term, and where
  // x has one sign its partial sums rise to half of all the terms before they cancel.
  const Matrix terms = kNu * order * (1 + order / 12) * x.square() +
                       request.load_variance("x", request.tokens, width);
  out.variance = kNu * order * out.value.square();
  for (int64_t first = 0; first < width; first += op.order) {
    out.variance.middleCols(first, op.order).colwise() +=
        terms.middleCols(first, op.order).rowwise().mean();
  }
  const Format held =
      request.rounds(Rounding::scale_steps) ? request.format() : Format::of(DType::f32);
  out.bound = 2 * (std::abs(held.round(factor) / factor - 1) + kU) * out.value.abs();
  return only(std::move(out));
}

}  // namespace plumbline::reference
