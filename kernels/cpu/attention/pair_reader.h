#pragma once

// Decode on bf16 pairs. The processors that have them read fastest along one stream that is
// prefetched far ahead. So this takes a block of K and then the same of V, and prefetches the next
// of the two meanwhile.

#include "kernels/cpu/attention/cache_rows.h"
#include "kernels/cpu/attention/split.h"

namespace plumbline::cpu {

class PairReader {
 public:
  static bool can_read(const Machine& machine, const AttentionParams& params);

  PairReader(const Machine& machine, const AttentionParams& params, WorkspaceLayout& layout);

  static int64_t length() { return 8 * kMostPairKeys; }
  int64_t partial_rows() const { return bundles_ * kBundle; }
  static Rounding rounding() { return Rounding::probabilities; }
  void attend(const SplitRun& run) const;
  // Writes a row of sums, whose chunks lie side by side, to a row of the output.
  void store(float* sums, std::byte* row) const;

 private:
  using BlockRows = CacheRows<kMostPairKeys>;

  void load_queries(const SplitRun& run, float* to) const;
  PairBlock block_of(const SplitRun& run, const BlockRows& rows, const BlockRows& later) const;
  void adjust(const SplitRun& run, KeyRange keys, float* scores) const;

  AttentionParams p_;
  const Target& target_;
  const AttentionFunctions& functions_;
  int64_t rows_;
  int64_t bundles_;
  int64_t block_keys_;
  WorkspaceLayout::Array queries_, scores_, softmax_, staged_, scales_;
};

}  // namespace plumbline::cpu
