#pragma once

// How attention's reference walks a cache, and what a quantised one adds to the budget. That is the
// kernel's rounding on the values that the codes stand for, never what quantising them cost.

#include "reference/attention/cached_tensor.h"
#include "reference/attention/mask.h"
#include "reference/expected.h"

namespace plumbline::reference {

// The queries of a few tokens of one sequence that share a KV head, and the slots they may see.
struct QueryBlock {
  int64_t batch = 0;
  int64_t kv_head = 0;
  KeyRange keys;
  Indices rows;     // of q
  Indices results;  // the same queries' rows in the Expected
};

// Calls use(first column, rows) over the block's slots, a few at a time.
void for_key_chunks(const CachedTensor& tensor, const QueryBlock& block, auto&& use) {
  constexpr int64_t kChunk = 128;
  for (int64_t first = 0; first < block.keys.size(); first += kChunk) {
    use(first, tensor.load(block.batch, block.keys.begin + first,
                           std::min(kChunk, block.keys.size() - first), block.kv_head));
  }
}

// left * transform(keys)^T
Matrix against_keys(const Matrix& left, const CachedTensor& keys, const QueryBlock& block,
                    Matrix (*transform)(const Matrix&));
// weights * transform(values)
Matrix over_values(const Matrix& weights, const CachedTensor& values, const QueryBlock& block,
                   Matrix (*transform)(const Matrix&));

// Of each scaled score. `squared_terms` is scale^2 * sum(q^2 k^2).
Matrix quantised_score_variance(const AttentionParams& op, const Request& request,
                                const QueryBlock& block, const Matrix& q,
                                const Matrix& squared_terms);
void add_quantised_value_budget(const AttentionParams& op, const Request& request,
                                const QueryBlock& block, const Matrix& p, Expected& out);

}  // namespace plumbline::reference
