#pragma once

#include <cstdint>
#include <map>
#include <vector>

#include "harness/graph/state.h"
#include "harness/io/dump.h"
#include "reference/matrix.h"

namespace plumbline {

inline TensorView int32_view(const std::vector<int32_t>& values) {
  return TensorView::dense(const_cast<int32_t*>(values.data()), DType::i32, {std::ssize(values)});
}

// The tokens of all steps as one list of rows, ordered by step, then sequence, then token. An op
// that treats tokens alone can then take all steps at once, and read its weights once.
struct Timeline {
  struct Step {
    int64_t first_row = 0;
    int64_t rows = 0;
    int64_t first_slot = 0;        // in the KV cache
    int64_t tokens = 0;            // of each sequence
    std::vector<int32_t> starts;   // each sequence's first real slot, so far
    reference::Indices kept_rows;  // each sequence's last, or the one that is pooled

    int64_t end_slot() const { return first_slot + tokens; }
    TensorView rows_of(const TensorView& all) const { return all.slice(0, first_row, rows); }
  };

  // `past_slots` of the cache are full before the first step.
  explicit Timeline(const DumpHeader& header, int64_t past_slots = 0);

  size_t step_of(int64_t row) const;
  reference::Indices real_rows(size_t step) const;
  // One more than the step's largest position.
  int64_t length_at(size_t step) const;
  // All rows of a value that is given with the tokens. Absent for any other.
  TensorView token_input(const Value& value) const;

  int64_t batch;
  int64_t rows = 0;
  int64_t slots;
  std::vector<Step> steps;
  Padding padding = Padding::none;

  // By row.
  std::vector<int32_t> ids, zeros;
  std::vector<int32_t> positions;
  std::vector<int32_t> axis_positions;  // kPositionAxes for each
  std::vector<uint8_t> real, after_first;
  std::vector<double> repeats;  // how often the step has the row's token

  std::vector<uint8_t> real_slots;  // [batch, slots]

  // For a model that reads another's cache: all steps see the same slots, and add none.
  bool frozen = false;
  SavedState frozen_cache;
  // What the dump has of the values that no node makes, in its dtype. An activation is
  // [rows, features]; a frozen cache is dense [B, Hkv, S, D], viewed as [B, S, Hkv, D].
  std::map<ValueId, TensorView> given;
  HostTensors storage;
};

}  // namespace plumbline
