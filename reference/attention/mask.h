#pragma once

#include <algorithm>
#include <cstdint>

#include "kernels/api/ops/attention.h"
#include "reference/number.h"
#include "reference/storage.h"

namespace plumbline::reference {

struct KeyRange {
  int64_t begin = 0;
  int64_t end = 0;

  int64_t size() const { return std::max<int64_t>(end - begin, 0); }
  bool contains(int64_t slot) const { return slot >= begin && slot < end; }
};

// The slots that sequence b owns.
inline KeyRange owned_keys(const AttentionParams& op, int64_t b) {
  return {op.kv_starts ? static_cast<int64_t>(load(op.kv_starts, b)) : 0,
          op.kv_lens ? static_cast<int64_t>(load(op.kv_lens, b)) : op.slots()};
}

// The slots that query t may see, before the mask tensor.
inline KeyRange visible_keys(const AttentionParams& op, int64_t b, int64_t t) {
  KeyRange keys = owned_keys(op, b);
  const int64_t own_slot = keys.end - op.q.shape[1] + t;
  if (op.window > 0) keys.begin = std::max(keys.begin, own_slot - op.window + 1);
  if (op.causal) keys.end = own_slot + 1;
  if (op.q_lens && t < op.q.shape[1] - static_cast<int64_t>(load(op.q_lens, b)))
    keys.end = keys.begin;
  return keys;
}

// What the mask tensor adds to a score: -infinity hides the key.
inline double mask_term(const AttentionParams& op, int64_t b, int64_t head, int64_t t,
                        int64_t slot) {
  if (!op.mask) return 0;
  const auto& strides = op.mask.strides;
  const double entry =
      load(op.mask, b * strides[0] + head * strides[1] + t * strides[2] + slot * strides[3]);
  if (op.mask.dtype != DType::boolean) return entry;
  return entry != 0 ? 0 : -kInfinity;
}

// What ALiBi adds to a score.
inline double alibi_term(const AttentionParams& op, int64_t b, int64_t head, int64_t t,
                         int64_t slot) {
  if (!op.alibi_slopes) return 0;
  const int64_t own_slot = owned_keys(op, b).end - op.q.shape[1] + t;
  return -load(op.alibi_slopes, head) * static_cast<double>(std::abs(own_slot - slot));
}

}  // namespace plumbline::reference
