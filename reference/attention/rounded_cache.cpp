#include "reference/attention/rounded_cache.h"

#include <bit>

namespace plumbline::reference {
namespace {

// llama.cpp rotates heads of a multiple of this: V in runs of it, and K in the longest that fit.
constexpr int64_t kLeastRotation = 64;

// By the orthonormal Hadamard matrix, which is its own inverse. An engine does so in fp32, and
// `roundings` counts those that each result is taken to have, at the run's typical size. Errors
// that are `joint`, as those of a block whose scale is near a tie, may all meet in one result.
void rotate_runs(Inexact& rows, int64_t size, double roundings, bool joint = false) {
  Matrix hadamard(size, size);
  for (int64_t i = 0; i < hadamard.size(); ++i) {
    const bool odd = std::popcount(static_cast<uint64_t>((i / size) & (i % size))) % 2 == 1;
    hadamard(i) = (odd ? -1 : 1) / std::sqrt(size);
  }
  if (rows.variance.size() == 0) rows.variance = Matrix::Zero(rows.value.rows(), rows.value.cols());
  Eigen::Map<Matrix> runs(rows.value.data(), rows.value.size() / size, size);
  Eigen::Map<Matrix> variances(rows.variance.data(), runs.rows(), size);
  Column mixed = variances.rowwise().mean();
  if (joint) mixed = mixed.max(variances.sqrt().rowwise().sum().square() / (3 * size));
  variances.colwise() = mixed + roundings * kNu * runs.square().rowwise().mean();
  runs = product(runs, hadamard);
}

// Channels i and i + D/2 become neighbours.
void interleave(Inexact& rows) {
  const int64_t dim = rows.value.cols();
  Indices order(dim);
  for (int64_t i = 0; i < dim; ++i) order[i] = i / 2 + i % 2 * (dim / 2);
  for (Matrix* part : {&rows.value, &rows.variance}) {
    if (part->size() > 0) *part = Matrix((*part)(index_range(0, part->rows()), order));
  }
}

}  // namespace

CacheTypes::CacheTypes(Rounding rounding)
    : keys(quantiser_of(rounding & kCacheRounding)), values(keys) {
  if (keys == nullptr) return;
  if (const Quantiser* finer = quantiser_of(rounding & kCacheRounding & ~keys->point)) {
    // Noise must cover either.
    if (has(rounding, Rounding::requantising_noise)) return;
    (has(rounding, Rounding::coarser_keys) ? values : keys) = finer;
  }
}

RoundedCache::RoundedCache(const AttentionParams& given, const Request& asked)
    : op(given), request(asked), variances_(AttentionParams{}) {
  if (asked.input_variance != nullptr) variances_ = *asked.input_variance;
  request.input_variance = &variances_;
  const CacheTypes types(asked.rounding);
  const int64_t dim = op.q.width();
  const auto rotates = [&](const Quantiser& type) {
    return asked.rounds(Rounding::rotated_cache) && type.top != 0 && dim % kLeastRotation == 0;
  };

  Inexact q = load("q");
  Inexact k = load("k");
  Inexact v = load("v");
  const bool rounds_query = asked.rounds(Rounding::query_like_keys);
  if (rounds_query && asked.rounds(Rounding::scaled_query)) {
    constexpr Format kSingle = Format::of(DType::f32);
    q.value = q.value.unaryExpr([&](double x) { return kSingle.nearest(x * op.scale); });
    q.variance *= square(op.scale);
    op.scale = 1;
  }
  // The scores are the same in any order of the channels, and any basis.
  if (asked.rounds(Rounding::interleaved_keys) && dim % 2 == 0) {
    interleave(q);
    interleave(k);
  }
  if (rotates(*types.keys)) {
    const int64_t size = dim & -dim;
    rotate_runs(q, size, static_cast<double>(size));
    rotate_runs(k, size, static_cast<double>(size));
  }
  requantise(*types.keys, asked, k);
  if (rounds_query)
    requantise(types.keys->top != 0 ? *quantiser_of(Rounding::cache_q8_0) : *types.keys, asked, q);

  if (rotates(*types.values)) rotate_runs(v, kLeastRotation, kLeastRotation);
  requantise(*types.values, asked, v);
  // The engine turns its output back, with the errors of the sum over the keys. V's errors are
  // bounded at the root of 3 deviations, and these may reach 6.
  if (rotates(*types.values)) {
    rotate_runs(v, kLeastRotation, 12 * static_cast<double>(kLeastRotation + op.slots()),
                !asked.rounds(Rounding::requantising_noise));
  }
  replace("q", std::move(q));
  replace("k", std::move(k));
  replace("v", std::move(v));
}

Inexact RoundedCache::load(std::string_view input) const {
  const TensorView variance = request.variance_of(input);
  return {load_all(operand(Op(op), input)), variance ? load_all(variance) : Matrix()};
}

void RoundedCache::replace(std::string_view input, Inexact rows) {
  Inexact& held = held_.emplace_back(std::move(rows));
  TensorView& view = input == "q" ? op.q : input == "k" ? op.k : op.v;
  const std::vector<int64_t> shape(view.dims().begin(), view.dims().end());
  view = TensorView::dense(held.value.data(), DType::f64, shape);
  operand(variances_, input) = held.variance.size() > 0
                                   ? TensorView::dense(held.variance.data(), DType::f64, shape)
                                   : TensorView{};
}

void add_fp16_value_sum(const Matrix& p, const Matrix& v, Expected& out) {
  constexpr Format kHalf = Format::of(DType::f16);
  Row sum(v.cols());
  Row squares(v.cols());
  Row lost(v.cols());
  Row term(v.cols());
  for (int64_t row = 0; row < p.rows(); ++row) {
    sum.setZero();
    squares.setZero();
    lost.setZero();
    double largest = 0;
    for (int64_t key = 0; key < p.cols(); ++key) {
      if (p(row, key) == 0) continue;
      // A new maximum rescales the sum, which rounds it once more.
      if (p(row, key) > largest) squares += sum.square();
      largest = std::max(largest, p(row, key));
      term = p(row, key) * v.row(key);
      lost += (term.abs() < kHalf.roundoff * sum.abs()).select(term, 0);
      sum += term;
      squares += sum.square() + square(largest * kHalf.smallest_gap / kHalf.roundoff);
    }
    out.variance.row(row) += square(kHalf.roundoff) / 3 * squares;
    out.bound.row(row) += lost.abs();
  }
}

}  // namespace plumbline::reference
