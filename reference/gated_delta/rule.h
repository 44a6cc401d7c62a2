#pragma once

// One token of one head of the gated delta rule.

#include "kernels/api/ops/gated_delta.h"
#include "reference/matrix.h"

namespace plumbline::reference {

struct DeltaGates {
  double log_decay = 0;
  double beta = 0;
  // Their slopes by the op's own `decay` and `beta`.
  double decay_slope = 1;
  double beta_slope = 1;
};

// `token` counts over all sequences.
DeltaGates delta_gates(const GatedDeltaParams& op, int64_t token, int64_t head);

struct DeltaToken : DeltaGates {
  Row q, k, v;    // normalised, and q scaled
  Row predicted;  // what the decayed state holds for k
  Row written;    // u

  DeltaToken(const GatedDeltaParams& op, int64_t token, int64_t head);
  double decay() const { return std::exp(log_decay); }
};

// x^T matrix, and the same over the squares of both.
Row read_along(const Matrix& matrix, const Row& x);
Row read_squares_along(const Matrix& matrix, const Row& x);

// matrix = factor * matrix + x y^T
void add_outer(Matrix& matrix, double factor, const Row& x, const Row& y);

}  // namespace plumbline::reference
