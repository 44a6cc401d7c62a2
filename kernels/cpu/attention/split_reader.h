#pragma once

// Decode's two passes over one split of the keys, whichever way the cache keeps them.
//
// A core's hardware prefetcher fetches faster than prefetch instructions can, but only along
// several sequential streams at once. So a split is read as kStreams runs of keys, side by side,
// and its scores lie in that order: key `stream * run + step` has slot `step * kStreams + stream`.

#include "kernels/cpu/attention/split.h"

namespace plumbline::cpu {

class SplitReader {
 public:
  static bool can_read(const Target& target, const AttentionParams& params);

  SplitReader(const Machine& machine, const AttentionParams& params, WorkspaceLayout& layout);

  // The most keys of a split.
  int64_t length() const;
  int64_t partial_rows() const { return rows_; }
  Rounding rounding() const {
    return p_.k.dtype == DType::i8 ? Rounding::fixed_point : Rounding::none;
  }
  void attend(const SplitRun& run) const;
  // Writes a row of sums, whose chunks lie side by side, to a row of the output.
  void store(const float* sums, std::byte* row) const;

 private:
  struct Split {
    const HeadGroup& group;
    KeyRange keys;
    float* scores;  // [rows][kPassSlots]
    void* workspace;
    int thread;

    int64_t run() const { return ceil_div(keys.size(), kStreams); }
  };

  enum Table : uint8_t { kCodes, kKeyScales, kValueScales, kTables };

  // Writes the products of the group's queries with the keys.
  void score(const Split& split) const;
  // Starts the streams of values, a little before `weigh` needs them. `sums` are RowPass::chunks.
  RowPass start_values(const Split& split, float* sums) const;
  // Writes the sums, weighted by what has become of the scores.
  void weigh(const Split& split, const RowPass& values) const;
  void adjust(const HeadGroup& group, int64_t row, KeyRange split, int64_t run,
              float* scores) const;

  const std::byte* const* list_rows(const Split& split, const TensorView& tensor,
                                    Table table) const;
  const std::byte** table_of(const Split& split, Table table) const;
  RowPass start(const Split& split, const TensorView& tensor, float* chunks) const;
  void load_queries(const Split& split, float* chunks) const;
  PassScales block_scales(const Split& split, Table table) const;
  void apply_row_scales(const Split& split, const RowPass& pass, Table table) const;

  AttentionParams p_;
  const Target& target_;
  const AttentionFunctions& passes_;
  int64_t rows_;
  int64_t width_;  // in whole chunks
  WorkspaceLayout::Array queries_, tables_, scratch_, scores_;
};

}  // namespace plumbline::cpu
