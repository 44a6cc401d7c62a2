#include "reference/gated_delta/rule.h"

#include "reference/gated_activation/activation.h"
#include "reference/storage.h"
#include "reference/vector_loops.h"

namespace plumbline::reference {

DeltaGates delta_gates(const GatedDeltaParams& op, int64_t token, int64_t head) {
  const double decay = load(op.decay, op.decay.row_offset(token) + head);
  const double beta = load(op.beta, op.beta.row_offset(token) + head);
  if (!op.log_rates) return {decay, beta};
  const double rate = std::exp(load(op.log_rates, head));
  const double x = decay + load(op.decay_bias, head);
  const double softplus = std::max(x, 0.0) + std::log1p(std::exp(-std::abs(x)));
  return {-rate * softplus, sigmoid(beta), rate * sigmoid(x), sigmoid(beta) * sigmoid(-beta)};
}

DeltaToken::DeltaToken(const GatedDeltaParams& op, int64_t token, int64_t head)
    : DeltaGates(delta_gates(op, token, head)), q(op.q.width()), k(op.q.width()), v(op.v.width()) {
  const int64_t heads = op.v.shape[2];
  const int64_t key_row = (token * heads + head) / (heads / op.q.shape[2]);
  load_row(op.q, key_row, q.data());
  load_row(op.k, key_row, k.data());
  load_row(op.v, token * heads + head, v.data());
  if (op.normalise) {
    for (Row* x : {&q, &k}) *x /= std::sqrt(x->square().sum() + GatedDeltaParams::kNormEps);
  }
  q *= op.scale;
}

PLUMBLINE_VECTOR_LOOPS static Row sum_along(const Matrix& matrix, const Row& x, bool squares) {
  Row result = Row::Zero(matrix.cols());
  double* sums = result.data();
  for (int64_t i = 0; i < matrix.rows(); ++i) {
    const double* row = &matrix(i, 0);
    const double factor = x(i);
#pragma omp simd
    for (int64_t c = 0; c < matrix.cols(); ++c)
      sums[c] += factor * row[c] * (squares ? factor * row[c] : 1);
  }
  return result;
}

Row read_along(const Matrix& matrix, const Row& x) { return sum_along(matrix, x, false); }
Row read_squares_along(const Matrix& matrix, const Row& x) { return sum_along(matrix, x, true); }

PLUMBLINE_VECTOR_LOOPS void add_outer(Matrix& matrix, double factor, const Row& x, const Row& y) {
  const double* across = y.data();
  for (int64_t i = 0; i < matrix.rows(); ++i) {
    double* row = &matrix(i, 0);
    const double down = x(i);
#pragma omp simd
    for (int64_t c = 0; c < matrix.cols(); ++c) row[c] = factor * row[c] + down * across[c];
  }
}

}  // namespace plumbline::reference
