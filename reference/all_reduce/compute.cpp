#include "reference/all_reduce/split_sums.h"
#include "reference/reference.h"

namespace plumbline::reference {
namespace {

// Of the R - 2 roundings before the last. The order is the library's to choose, but no running sum
// outgrows the parts of one sign together.
Matrix running_sum_variance(const std::vector<Matrix>& parts, const Request& request) {
  Matrix positive = Matrix::Zero(parts[0].rows(), parts[0].cols());
  Matrix negative = positive;
  for (const Matrix& part : parts) {
    positive += part.max(0);
    negative -= part.min(0);
  }
  const Format format =
      request.rounds(Rounding::all_reduce) ? request.format() : Format::of(DType::f32);
  const auto roundings = static_cast<double>(std::max<int64_t>(std::ssize(parts) - 2, 0));
  // The sum of two numbers of one format is a tie up to half the time: 1/8, not 1/12.
  return positive.max(negative).unaryExpr(
      [&](double largest) { return roundings * square(format.ulp(largest)) / 8; });
}

}  // namespace

std::vector<Matrix> rank_products(const Matrix& x, const Matrix& weight, const Indices& starts) {
  std::vector<Matrix> parts;
  for (size_t rank = 0; rank < starts.size(); ++rank) {
    const int64_t count = (rank + 1 < starts.size() ? starts[rank + 1] : x.cols()) - starts[rank];
    parts.push_back(
        dot_rows(x.middleCols(starts[rank], count), weight.middleCols(starts[rank], count)));
  }
  return parts;
}

Matrix split_variance(const std::vector<Matrix>& parts, const Request& request) {
  const Format format = request.format();
  Matrix variance = running_sum_variance(parts, request);
  for (const Matrix& part : parts)
    variance += part.unaryExpr([&](double p) { return format.known_rounding_variance(p); });
  return variance;
}

template <>
std::vector<Expected> compute(const AllReduceParams& op, const Request& request) {
  const int64_t ranks = op.parts.shape[1];
  Expected out("out", request.tokens, 1, op.out.width(), request);
  std::vector<Matrix> parts;
  for (int64_t rank = 0; rank < ranks; ++rank)
    out.value += parts.emplace_back(load_rows(op.parts.slice(1, rank, 1), request.tokens));
  if (request.detail != Detail::value) out.variance = running_sum_variance(parts, request);
  return only(std::move(out));
}

}  // namespace plumbline::reference
