#include "reference/attention/key_blocks.h"

namespace plumbline::reference {
namespace {

constexpr double kFixedPointStep = 0x1p-14;
constexpr int64_t kFixedPointReach = 1024;

// The format of a code times its scale.
Format dequantised_format(const Request& request) {
  return request.rounds(Rounding::dequantised) ? request.format() : Format::of(DType::f32);
}

bool uses_fixed_point(const AttentionParams& op, const Request& request) {
  return request.rounds(Rounding::fixed_point) && op.k.dtype == DType::i8;
}

// Equal codes under one scale round alike, which acts on the whole of a score. And where 16-bit
// keys would give an exact fp32 sum, a code times its scale has too many bits.
Matrix whole_score_variance(const AttentionParams& op, const Request& request,
                            const QueryBlock& block) {
  const Matrix dots = against_keys(load_rows(op.q, block.rows), keys_of(op), block,
                                   [](const Matrix& k) { return k; });
  const double sum_variance = kNu * static_cast<double>(op.q.width());
  return (square(dequantised_format(request).roundoff) / 3 + sum_variance) *
         (op.scale * dots).square();
}

// For each weight, no less than the largest within reach of it.
Matrix largest_nearby(const Matrix& weights) {
  Matrix largest(weights.rows(), weights.cols());
  for (int64_t first = 0; first < weights.cols(); first += kFixedPointReach) {
    const int64_t begin = std::max<int64_t>(first - kFixedPointReach, 0);
    const int64_t end = std::min(first + 2 * kFixedPointReach, weights.cols());
    const Column top = weights.middleCols(begin, end - begin).rowwise().maxCoeff();
    largest.middleCols(first, std::min(kFixedPointReach, end - first)).colwise() = top;
  }
  return largest;
}

// Weights of a few steps may all round one way, as may equal ones. The errors of the others are
// independent, but each is common to a block's channels, so it counts once for each of them.
void add_fixed_point_weights(const AttentionParams& op, const QueryBlock& block, const Matrix& p,
                             Expected& out) {
  const int64_t width = op.v.width() / op.v_scales.width();
  const Matrix scales = CachedTensor{.data = op.v_scales, .page_table = op.page_table}
                            .load(block.batch, block.keys.begin, block.keys.size(), block.kv_head)
                            .abs();
  out.bound += kFixedPointStep * out.value.abs();
  const Matrix weight_step = kFixedPointStep * largest_nearby(p);
  for (int64_t i = 0; i < scales.cols(); ++i) {
    const Matrix weights = p.rowwise() * scales.col(i).transpose();
    const Matrix step = weight_step.rowwise() * largest_nearby(scales.col(i).transpose()).row(0);
    const Matrix coherent = (weights < 8 * step).select((2 * weights).min(step), 0);
    const Matrix variance =
        (weights < 8 * step).select(0, step.square() * static_cast<double>(width) / 12);
    for_key_chunks({.data = op.v.slice(3, i * width, width), .page_table = op.page_table}, block,
                   [&](int64_t first, const Matrix& codes) {
                     out.bound.middleCols(i * width, width) +=
                         product(coherent.middleCols(first, codes.rows()), codes.abs());
                     out.variance.middleCols(i * width, width) +=
                         product(variance.middleCols(first, codes.rows()), codes.square());
                   });
  }
}

}  // namespace

Matrix against_keys(const Matrix& left, const CachedTensor& keys, const QueryBlock& block,
                    Matrix (*transform)(const Matrix&)) {
  Matrix result(left.rows(), block.keys.size());
  for_key_chunks(keys, block, [&](int64_t first, const Matrix& chunk) {
    result.middleCols(first, chunk.rows()) = dot_rows(left, transform(chunk));
  });
  return result;
}

Matrix over_values(const Matrix& weights, const CachedTensor& values, const QueryBlock& block,
                   Matrix (*transform)(const Matrix&)) {
  Matrix result = Matrix::Zero(weights.rows(), values.data.width());
  for_key_chunks(values, block, [&](int64_t first, const Matrix& chunk) {
    result += product(weights.middleCols(first, chunk.rows()), transform(chunk));
  });
  return result;
}

Matrix quantised_score_variance(const AttentionParams& op, const Request& request,
                                const QueryBlock& block, const Matrix& q,
                                const Matrix& squared_terms) {
  Matrix variance = square(dequantised_format(request).roundoff) / 3 * squared_terms +
                    whole_score_variance(op, request, block);
  if (uses_fixed_point(op, request)) {
    const Column step = kFixedPointStep * op.scale * q.abs().rowwise().maxCoeff();
    variance += against_keys((step.square() / 12).replicate(1, q.cols()), keys_of(op), block,
                             [](const Matrix& k) -> Matrix { return k.square(); });
  }
  return variance;
}

void add_quantised_value_budget(const AttentionParams& op, const Request& request,
                                const QueryBlock& block, const Matrix& p, Expected& out) {
  const Format format = dequantised_format(request);
  const auto over_squared_values = [&](const Matrix& weights) {
    return over_values(weights, values_of(op), block,
                       [](const Matrix& v) -> Matrix { return v.square(); });
  };
  out.variance += square(format.roundoff) / 3 * over_squared_values(p.square());
  // Similar queries all meet the same error of a key, so one deviation of it is not averaged.
  const Matrix shifts = p.square() * whole_score_variance(op, request, block);
  out.bound +=
      (over_squared_values(shifts) + out.value.square().colwise() * shifts.rowwise().sum()).sqrt();
  // Equal values round alike.
  out.bound += format.smallest_gap / 2 + format.roundoff * out.value.abs();
  if (uses_fixed_point(op, request)) add_fixed_point_weights(op, block, p, out);
}

}  // namespace plumbline::reference
