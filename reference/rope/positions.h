#pragma once

#include "kernels/api/ops/rope.h"
#include "reference/storage.h"

namespace plumbline::reference {

// `token` counts over all sequences.
inline double position_of(const RopeParams& op, int64_t token, int64_t pair) {
  const int64_t length = op.positions.shape[1];
  const int64_t axis = op.pair_axes ? static_cast<int64_t>(load(op.pair_axes, pair)) : 0;
  return load(op.positions, token / length * op.positions.strides[0] +
                                token % length * op.positions.strides[1] + axis);
}

}  // namespace plumbline::reference
