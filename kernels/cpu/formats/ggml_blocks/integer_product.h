#pragma once

// Products with GGUF's block formats in integers, on the weight where it lies. The input is
// quantised to int8, with a scale for each block of 32.

#include "kernels/api/formats/ggml_blocks.h"
#include "kernels/cpu/simd/target.h"

namespace plumbline::cpu {

inline constexpr int64_t kChunkValues = 256;
inline constexpr int64_t kChunkBlocks = 8;
inline constexpr int64_t kIntegerPanelRows = 16;
inline constexpr int64_t kIntegerTileTokens = 4;
inline constexpr int64_t kSlabChunks = 4;  // a panel of these stays in L1

// 256 values of one token. A row's last chunk overlaps the one before, whose blocks are zeros here.
struct alignas(32) InputChunk {
  int8_t codes[kChunkValues];
  float scales[2 * kChunkBlocks];  // by group: see CodeForm::slot
  // By group, what the weight's zero takes from the two 16-bit sums of a lane. Signed codes have
  // no zero, and here it counts as 1.
  int16_t zeros[2 * kChunkBlocks][2];
  float sums[kChunkBlocks];  // of each block's values, for the weight's offsets
};

// Sixteen rows of a slab, four columns of a row to a lane.
struct alignas(32) IntegerPanel {
  struct Chunk {
    uint8_t codes[kChunkValues / 4][kIntegerPanelRows][4];
    float scales[2 * kChunkBlocks][kIntegerPanelRows];
    float offsets[kChunkBlocks][kIntegerPanelRows];
  } chunks[kSlabChunks];
};

constexpr int64_t chunks_in_row(int64_t depth) { return ceil_div(depth, kChunkValues); }

constexpr int64_t first_value(int64_t depth, int64_t chunk) {
  return std::min(chunk * kChunkValues, depth - kChunkValues);
}

constexpr int repeated_blocks(int64_t depth, int64_t chunk) {
  return static_cast<int>((chunk * kChunkValues - first_value(depth, chunk)) / 32);
}

struct CodeForm {
  int group = 32;  // values to a scale
  bool is_signed = false;
  bool has_offsets = false;

  // Where a block's group lies among a chunk's scales.
  constexpr int slot(int block, int index) const {
    return group == 32 ? block : block / 4 * 8 + index * 4 + block % 4;
  }
};

// Each takes rows of at least one chunk.
struct IntegerProduct {
  void (*quantise)(const float* row, int64_t depth, int64_t chunk, InputChunk& out);
  // out[row] for one token, whose chunks lie end to end.
  void (*dot)(const Rows& rows, int64_t depth, const InputChunk* input, float* out);
  // The chunks from `first` on, of up to 16 rows.
  void (*pack)(const Rows& rows, int64_t depth, int64_t first, IntegerPanel& panel);
  // Adds to sums[token][16]. The input is [tokens][kSlabChunks], and holds whole tiles.
  void (*multiply)(const IntegerPanel& panel, int64_t depth, int64_t first, const InputChunk* input,
                   int64_t tokens, float* sums);
  // The same, on a host with AVX-512 VNNI.
  decltype(multiply) multiply_vnni;
};

// Null unless the format has one and the host has AVX2.
const IntegerProduct* integer_product(const WeightFormat& format);
bool has_vnni();

}  // namespace plumbline::cpu
