#pragma once

#include "kernels/api/ops/latent_attention.h"
#include "reference/matrix.h"

namespace plumbline::reference {

// One head's part of `key_expansion()` or `value_expansion()`.
inline Matrix expansion_of(const TensorView& stack, int64_t head) {
  return load_all(stack.slice(0, head, 1));
}

inline Matrix side_by_side(const Matrix& left, const Matrix& right) {
  Matrix joined(left.rows(), left.cols() + right.cols());
  joined.leftCols(left.cols()) = left;
  joined.rightCols(right.cols()) = right;
  return joined;
}

}  // namespace plumbline::reference
