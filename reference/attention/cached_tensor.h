#pragma once

#include "kernels/api/ops/attention.h"
#include "reference/matrix.h"

namespace plumbline::reference {

// K or V as a cache keeps it, which may be in pages and as codes with scales.
struct CachedTensor {
  TensorView data;
  TensorView scales;
  TensorView page_table;

  // The row of `data`, and of `scales`, that holds a head of a sequence's slot.
  int64_t row(int64_t batch, int64_t slot, int64_t head) const;
  // The values that `count` slots stand for.
  Matrix load(int64_t batch, int64_t first_slot, int64_t count, int64_t head) const;
};

inline CachedTensor keys_of(const AttentionParams& op) {
  return {op.k, op.k_scales, op.page_table};
}
inline CachedTensor values_of(const AttentionParams& op) {
  return {op.v, op.v_scales, op.page_table};
}

// Each column `times` over: a block's scale for each of its channels.
Matrix repeat_columns(const Matrix& blocks, int64_t times);
// For each of a row's `blocks`, its largest magnitude over the largest code.
Matrix block_scales(const Matrix& values, int64_t blocks, DType codes);
// The codes for those scales, not yet rounded.
Matrix unrounded_codes(const Matrix& values, const Matrix& scales);

}  // namespace plumbline::reference
