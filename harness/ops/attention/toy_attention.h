#pragma once

#include "harness/ops/attention/parts.h"
#include "harness/ops/cache_append/cache_cases.h"

namespace plumbline {

enum class AttentionBug : uint8_t {
  none,
  drops_last_key,
  sees_next_key,
  top_left_mask,
  ring_evicts_keys,
  ring_overwrites_wrong_slot,
  masked_row_nan,
  heads_tiled,
  kv_heads_as_group,
  dot_in_fp16,
  sum_in_16_bits,
  empty_split_nan,
  zero_times_unused,
  no_rescale,
  maximum_starts_at_zero,
  stale_tile,
  lse_in_base_2,
};

// An online softmax over blocks of keys, in splits that are merged at the end.
struct AttentionStyle {
  Rounding rounding = Rounding::probabilities;  // what it really does, whatever it declares
  int64_t block = 32;
  int64_t splits = 3;
  bool base_2 = false;            // exp2, with log2(e) folded into the scale
  bool sums_rounded = false;      // the denominator adds the probabilities as they were rounded
  bool normalises_first = false;  // a whole softmax, and then the product
  AttentionBug bug = AttentionBug::none;
};

Routine toy_attention(const AttentionStyle& style);

// Copies the cache out, and runs that over each sequence's own queries.
Routine gathering_attention(const AttentionStyle& style, CacheBug bug = CacheBug::none);

}  // namespace plumbline
