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

  // `past_slots` of the cache are full before the first step. If they are a prefix, `prefix_flags`
  // is [batch, past_slots], with 0 for padding.
  explicit Timeline(const DumpHeader& header, int64_t past_slots = 0,
                    std::vector<uint8_t> prefix_flags = {});

  size_t step_of(int64_t row) const;
  reference::Indices real_rows(size_t step) const;
  reference::Indices kept_rows() const;  // of all steps
  // One more than the step's largest position.
  int64_t length_at(size_t step) const;
  // All rows of a value that is given with the tokens. Absent for any other.
  TensorView token_input(const Value& value, HostTensors& memory) const;
  StateShape state_shape() const {
    return {.batch = batch, .capacity = slots, .padding = padding, .prefix = prefix};
  }
  StepSlots slots_of(size_t step) const;

  int64_t batch;
  int64_t rows = 0;
  int64_t slots;
  int64_t prefix = 0;
  std::vector<uint8_t> prefix_real;
  std::vector<Step> steps;
  Padding padding = Padding::none;

  // By row.
  std::vector<int32_t> ids;
  std::vector<int32_t> positions;
  std::vector<int32_t> axis_positions;  // kPositionAxes for each
  std::vector<uint8_t> real;
  std::vector<uint8_t> blocks;  // as in StepSlots
  std::vector<double> repeats;  // how often the step has the row's token

  std::vector<uint8_t> real_slots;  // [batch, slots]

  // For a model that reads another's cache: all steps see the same slots, and add none.
  bool frozen = false;
  SavedState first_cache;  // that one, or a prefix
  // What the dump has of the values that no node makes, in its dtype. An activation is
  // [rows, features], and a prefix [batch * prefix, features]; a frozen cache is dense [B, Hkv, S,
  // D], viewed as [B, S, Hkv, D].
  std::map<ValueId, TensorView> given;
  HostTensors storage;
};

}  // namespace plumbline
