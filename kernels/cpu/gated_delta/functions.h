#pragma once

#include "kernels/api/ops/gated_delta.h"
#include "kernels/cpu/simd/target.h"

namespace plumbline::cpu {

inline constexpr int64_t kDeltaChunk = 32;  // tokens

// Some neighbouring value heads of one sequence, through its first `tokens`.
struct DeltaTask {
  int64_t sequence, first_head, heads, tokens;
  float* scratch;
  bool stream = false;  // the state, or the output of chunks, takes non-temporal stores
};

// The recurrent kernel's scratch: q, k, v, the result, a row of zeros, and a state to be dropped.
constexpr int64_t recurrent_scratch(int64_t key_dim, int64_t value_dim) {
  return 2 * round_up(key_dim, kMaxLanes) + (3 + key_dim) * round_up(value_dim, kMaxLanes);
}

// The chunked kernel's, in floats, whatever the cells are. A state is kept in slabs of two vectors
// of value channels, each a panel with a row for every key channel.
struct ChunkScratch {
  static constexpr int64_t kSquare = kDeltaChunk * kDeltaChunk;
  static constexpr int64_t kStripStride = (kDeltaChunk + 1) * kStripCells;

  int64_t key_rows, row_stride, state_floats;
  int64_t rows, key_panel, key_strips, states, end;  // offsets

  constexpr ChunkScratch(int64_t key_dim, int64_t value_dim, int64_t heads)
      : key_rows(round_up(key_dim, kStripCells)),
        row_stride(key_rows + kMaxLanes),
        state_floats(key_rows * round_up(value_dim, 2 * kMaxLanes)),
        rows(0),
        key_panel(rows + 2 * kDeltaChunk * row_stride),
        key_strips(key_panel + key_rows * kDeltaChunk),
        states(key_strips + key_rows / kStripCells * kStripStride),
        end(states + heads * state_floats * 3 / 2) {}
};

using DeltaKernel = void (*)(const GatedDeltaParams&, const DeltaTask&);

struct DeltaFunctions {
  DeltaKernel recurrent;
  DeltaKernel chunked, chunked_on_pairs;  // for heads that share a key head
};

}  // namespace plumbline::cpu
