#pragma once

// Eight neighbouring values of a quantised row. kernels/api/formats/ggml_blocks.cpp gives the
// blocks' fields; they are aligned to two bytes only.

#include "kernels/cuda/device/cache.cuh"
#include "kernels/cuda/linear/quantised_args.h"

namespace plumbline::cuda {

struct DecodedRun {
  float at[QuantisedArgs::kRun];
};

PLUMBLINE_DEVICE uint32_t two_bytes(const uint8_t* bytes) {
  return load(reinterpret_cast<const uint16_t*>(bytes));
}
PLUMBLINE_DEVICE float half_at(const uint8_t* bytes) {
  return widen(Half{static_cast<uint16_t>(two_bytes(bytes))});
}

struct EightBytes {
  uint32_t pairs[4];

  PLUMBLINE_DEVICE explicit EightBytes(const uint8_t* bytes) {
#pragma unroll
    for (int i = 0; i < 4; ++i) pairs[i] = two_bytes(bytes + 2 * i);
  }
  PLUMBLINE_DEVICE int operator[](int i) const { return pairs[i / 2] >> i % 2 * 8 & 255; }
};

template <class LevelAt>
PLUMBLINE_DEVICE DecodedRun scaled_run(float scale, float offset, LevelAt level_at) {
  DecodedRun run;
#pragma unroll
  for (int i = 0; i < QuantisedArgs::kRun; ++i)
    run.at[i] = scale * static_cast<float>(level_at(i)) + offset;
  return run;
}

// From column k on, a multiple of 8.
PLUMBLINE_DEVICE DecodedRun decode_run(const QuantisedMatrix& matrix, Decoder decoder, int row,
                                       int k) {
  const uint8_t* bytes = row_at<uint8_t>(matrix.codes, row);
  if (decoder == Decoder::fp8) {
    const EightBytes codes(bytes + k);
    return scaled_run(
        load(row_at<float>(matrix.scales, row / matrix.tile_rows) + k / matrix.tile_columns), 0,
        [&](int i) { return value_of_code(CodeKind::fp8, codes[i]); });
  }
  if (decoder == Decoder::q8_0) {
    const uint8_t* block = bytes + k / 32 * 34;
    const EightBytes codes(block + 2 + k % 32);
    return scaled_run(half_at(block), 0, [&](int i) { return static_cast<int8_t>(codes[i]); });
  }
  if (decoder == Decoder::q4_0 || decoder == Decoder::q5_0) {
    const bool five = decoder == Decoder::q5_0;
    const uint8_t* block = bytes + k / 32 * (five ? 22 : 18);
    const EightBytes codes(block + (five ? 6 : 2) + k % 16);
    const int fifth = five ? load(block + 2 + k % 32 / 8) : 0;
    return scaled_run(half_at(block), 0, [&](int i) {
      return (codes[i] >> k % 32 / 16 * 4 & 15) + 16 * (fifth >> i & 1) - (five ? 16 : 8);
    });
  }
  const int place = k % 256;
  const int run = place / 32;
  if (decoder == Decoder::q4_k) {
    const uint8_t* block = bytes + k / 256 * 144;
    const int scales = load(block + 4 + run % 4);
    const int minima = load(block + 8 + run % 4);
    const int later = load(block + 12 + run % 4);
    const int scale = run < 4 ? scales & 63 : (later & 15) | scales >> 6 << 4;
    const int least = run < 4 ? minima & 63 : later >> 4 | minima >> 6 << 4;
    const EightBytes codes(block + 16 + run / 2 * 32 + place % 32);
    return scaled_run(half_at(block) * static_cast<float>(scale),
                      -half_at(block + 2) * static_cast<float>(least),
                      [&](int i) { return codes[i] >> run % 2 * 4 & 15; });
  }
  const uint8_t* block = bytes + k / 256 * 210;
  const EightBytes low(block + run / 4 * 64 + place % 64);
  const EightBytes high(block + 128 + run / 4 * 32 + place % 32);
  const auto scale = static_cast<int8_t>(load(block + 192 + place / 16));
  return scaled_run(half_at(block + 208) * static_cast<float>(scale), 0, [&](int i) {
    return (low[i] >> run % 4 / 2 * 4 & 15) + 16 * (high[i] >> run % 4 * 2 & 3) - 32;
  });
}

}  // namespace plumbline::cuda
