#pragma once

// IntegerProduct::multiply for VNNI, where a panel's sixteen rows are one register. It is written
// in the compiler's own vectors, so that a model of the one instruction can test it on any host.

#include <cstring>

#include "kernels/cpu/formats/ggml_blocks/integer_product.h"

namespace plumbline::cpu {

using PanelWords = int32_t __attribute__((vector_size(4 * kIntegerPanelRows)));
using PanelFloats = float __attribute__((vector_size(4 * kIntegerPanelRows)));

// add_products(sums, codes, inputs) adds to each lane the products of its four unsigned bytes with
// the four signed ones at `inputs`.
template <CodeForm kForm, auto add_products>
inline void multiply_block_vnni(const IntegerPanel::Chunk& panel, const InputChunk* input,
                                int block, PanelFloats (&sums)[kIntegerTileTokens]) {
  constexpr int kTokens = kIntegerTileTokens;
#pragma GCC unroll 2
  for (int group = 0; group < 32 / kForm.group; ++group) {
    const int slot = kForm.slot(block, group);
    PanelWords lanes[kTokens];
#pragma GCC unroll 4
    for (int token = 0; token < kTokens; ++token) {
      const int16_t* zeros = input[token * kSlabChunks].zeros[slot];
      lanes[token] = PanelWords{} + (zeros[0] + zeros[1]) * (kForm.is_signed ? 128 : 1);
    }
#pragma GCC unroll 8
    for (int i = 0; i < kForm.group / 4; ++i) {
      const int quad = 8 * block + 4 * group + i;
      PanelWords codes;
      std::memcpy(&codes, panel.codes[quad], sizeof codes);
      if (kForm.is_signed) codes ^= static_cast<int32_t>(0x80808080);
#pragma GCC unroll 4
      for (int token = 0; token < kTokens; ++token)
        add_products(lanes[token], codes, input[token * kSlabChunks].codes + 4 * quad);
    }
    PanelFloats scales;
    std::memcpy(&scales, panel.scales[slot], sizeof scales);
#pragma GCC unroll 4
    for (int token = 0; token < kTokens; ++token) {
      sums[token] += __builtin_convertvector(lanes[token], PanelFloats) *
                     input[token * kSlabChunks].scales[slot] * scales;
    }
  }
  if (!kForm.has_offsets) return;
  PanelFloats offsets;
  std::memcpy(&offsets, panel.offsets[block], sizeof offsets);
#pragma GCC unroll 4
  for (int token = 0; token < kTokens; ++token)
    sums[token] += offsets * input[token * kSlabChunks].sums[block];
}

template <CodeForm kForm, auto add_products>
inline void multiply_panel_vnni(const IntegerPanel& panel, int64_t depth, int64_t first,
                                const InputChunk* input, int64_t tokens, float* sums) {
  const int64_t chunks = std::min(kSlabChunks, chunks_in_row(depth) - first);
  for (int64_t token = 0; token < tokens; token += kIntegerTileTokens) {
    PanelFloats tile[kIntegerTileTokens];
#pragma GCC unroll 4
    for (int i = 0; i < kIntegerTileTokens; ++i)
      std::memcpy(&tile[i], sums + (token + i) * kIntegerPanelRows, sizeof tile[i]);
    for (int64_t chunk = 0; chunk < chunks; ++chunk) {
      for (int block = repeated_blocks(depth, first + chunk); block < kChunkBlocks; ++block) {
        multiply_block_vnni<kForm, add_products>(panel.chunks[chunk],
                                                 input + token * kSlabChunks + chunk, block, tile);
      }
    }
#pragma GCC unroll 4
    for (int i = 0; i < kIntegerTileTokens; ++i)
      std::memcpy(sums + (token + i) * kIntegerPanelRows, &tile[i], sizeof tile[i]);
  }
}

}  // namespace plumbline::cpu
