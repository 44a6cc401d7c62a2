#include "reference/experts/split.h"

#include "reference/all_reduce/split_sums.h"
#include "reference/weights.h"

namespace plumbline::reference {

SplitExperts::SplitExperts(const ExpertsParams& op, const Request& request)
    : request_(request),
      top_k_(op.choices.width()),
      parts_(request.rank_starts.size(), Matrix::Zero(std::ssize(request.tokens), op.out.width())),
      sizes_(parts_),
      term_variance_(parts_.at(0)) {}

void SplitExperts::add(const Matrix& hidden, const Weight& down, const TensorView& bias,
                       const Indices& places, const Column& weights) {
  const Format format = request_.format();
  const auto rounding = [&](double x) { return format.rounding_variance(x); };
  std::vector<Matrix> outputs =
      rank_products(hidden, load_rows(down, index_range(0, down.rows)), request_.rank_starts);
  if (bias) outputs[0].rowwise() += Row(load_all(bias));
  for (size_t rank = 0; rank < outputs.size(); ++rank) {
    for (int64_t row = 0; row < hidden.rows(); ++row) {
      const Row y = outputs[rank].row(row);
      const Row term = weights(row) * y;
      parts_[rank].row(places[row]) += term;
      sizes_[rank].row(places[row]) += term.abs();
      if (!request_.rounds(Rounding::expert_products)) continue;
      term_variance_.row(places[row]) +=
          square(weights(row)) * y.unaryExpr(rounding) + term.unaryExpr(rounding);
    }
  }
}

Matrix SplitExperts::variance() const {
  const Format format =
      request_.rounds(Rounding::expert_sum) ? request_.format() : Format::of(DType::f32);
  const auto sums = static_cast<double>(std::max<int64_t>(top_k_ - 2, 0));
  Matrix variance = term_variance_ + split_variance(parts_, request_);
  for (const Matrix& size : sizes_)
    variance += sums * size.unaryExpr([&](double x) { return format.rounding_variance(x); });
  return variance;
}

}  // namespace plumbline::reference
