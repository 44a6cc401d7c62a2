// Each function decodes one block. Its comment lists the block's fields in order, with their sizes
// in bytes; d and m are fp16. In a field of `halves`, the first half of the values have the low
// halves of the bytes.

#include "kernels/api/formats/ggml_blocks.h"

#include <cmath>

#include "kernels/api/formats/decoding.h"

namespace plumbline {
namespace {

using decoding::fp16_at;

// Calls use(i, code) for the 2 * kBytes codes of a field of halves.
template <int kBytes>
void for_halves(const uint8_t* field, const auto& use) {
  for (int i = 0; i < kBytes; ++i) use(i, field[i] & 15);
  for (int i = 0; i < kBytes; ++i) use(kBytes + i, field[i] >> 4);
}

// d, codes 32 (signed)
constexpr auto kDecodeQ8_0 = [](const uint8_t* block, const auto& put) {
  const float d = fp16_at(block);
  for (int i = 0; i < 32; ++i) put(i, static_cast<int8_t>(block[2 + i]), d);
};

// d, halves 16
constexpr auto kDecodeQ4_0 = [](const uint8_t* block, const auto& put) {
  const float d = fp16_at(block);
  for_halves<16>(block + 2, [&](int i, int code) { put(i, code - 8, d); });
};

// d, m, halves 16
constexpr auto kDecodeQ4_1 = [](const uint8_t* block, const auto& put) {
  const float d = fp16_at(block);
  const float m = fp16_at(block + 2);
  for_halves<16>(block + 4, [&](int i, int code) { put(i, code, d, m); });
};

// A table spares the loop a shift by each lane's own count, which SSE2 lacks.
int fifth_bit(uint32_t bits, int i) {
  static constexpr auto kBit = [] {
    std::array<uint32_t, 32> masks{};
    for (int place = 0; place < 32; ++place) masks[place] = 1U << place;
    return masks;
  }();
  return (bits & kBit[i]) != 0 ? 16 : 0;
}

// d, fifth bits 4, halves 16
constexpr auto kDecodeQ5_0 = [](const uint8_t* block, const auto& put) {
  const float d = fp16_at(block);
  const auto high = decoding::at<uint32_t>(block + 2);
  for_halves<16>(block + 6, [&](int i, int low) { put(i, low + fifth_bit(high, i) - 16, d); });
};

// d, m, fifth bits 4, halves 16
constexpr auto kDecodeQ5_1 = [](const uint8_t* block, const auto& put) {
  const float d = fp16_at(block);
  const float m = fp16_at(block + 2);
  const auto high = decoding::at<uint32_t>(block + 4);
  for_halves<16>(block + 8, [&](int i, int low) { put(i, low + fifth_bit(high, i), d, m); });
};

// Of the `run`-th 16 values, in 64 bytes of two-bit codes: each 32 bytes hold four runs of 32.
int two_bits(const uint8_t* field, int run, int i) {
  return field[run / 8 * 32 + run % 2 * 16 + i] >> run % 8 / 2 * 2 & 3;
}

// For each 16 values a scale and a minimum of four bits 16, codes 64, d, m
constexpr auto kDecodeQ2_K = [](const uint8_t* block, const auto& put) {
  const float d = fp16_at(block + 80);
  const float m = fp16_at(block + 82);
  for (int run = 0; run < 16; ++run) {
    const float scale = d * static_cast<float>(block[run] & 15);
    const float offset = -(m * static_cast<float>(block[run] >> 4));
    for (int i = 0; i < 16; ++i) put(16 * run + i, two_bits(block + 16, run, i), scale, offset);
  }
};

// Third bits 32, codes 64, for each 16 values a scale of six bits (halves 8, top bits 4), d
constexpr auto kDecodeQ3_K = [](const uint8_t* block, const auto& put) {
  const float d = fp16_at(block + 108);
  for (int run = 0; run < 16; ++run) {
    const int low = block[96 + run % 8] >> run / 8 * 4 & 15;
    const int high = block[104 + run % 4] >> run / 4 * 2 & 3;
    const float scale = d * static_cast<float>(low + 16 * high - 32);
    for (int i = 0; i < 16; ++i) {
      const int third = block[run % 2 * 16 + i] >> run / 2 & 1;
      put(16 * run + i, two_bits(block + 32, run, i) + 4 * third - 4, scale);
    }
  }
};

// Twelve bytes hold a scale and a minimum of six bits for each 32 values. The first four of each
// have a byte, whose top bits go to the last four.
std::pair<float, float> scale_and_offset(const uint8_t* block, int run) {
  const uint8_t* bytes = block + 4 + run % 4;
  const int scale = run < 4 ? bytes[0] & 63 : (bytes[8] & 15) | bytes[0] >> 6 << 4;
  const int least = run < 4 ? bytes[4] & 63 : bytes[8] >> 4 | bytes[4] >> 6 << 4;
  return {fp16_at(block) * static_cast<float>(scale),
          -(fp16_at(block + 2) * static_cast<float>(least))};
}

// d, m, scales and minima 12, four fields of halves 32
constexpr auto kDecodeQ4_K = [](const uint8_t* block, const auto& put) {
  for (int run = 0; run < 8; ++run) {
    const auto [scale, offset] = scale_and_offset(block, run);
    for (int i = 0; i < 32; ++i)
      put(32 * run + i, block[16 + run / 2 * 32 + i] >> run % 2 * 4 & 15, scale, offset);
  }
};

// d, m, scales and minima 12, fifth bits 32, four fields of halves 32
constexpr auto kDecodeQ5_K = [](const uint8_t* block, const auto& put) {
  for (int run = 0; run < 8; ++run) {
    const auto [scale, offset] = scale_and_offset(block, run);
    for (int i = 0; i < 32; ++i) {
      const int low = block[48 + run / 2 * 32 + i] >> run % 2 * 4 & 15;
      put(32 * run + i, low + 16 * (block[16 + i] >> run & 1), scale, offset);
    }
  }
};

// Two fields of halves 64, top bits 64, for each 16 values a signed scale 16, d
constexpr auto kDecodeQ6_K = [](const uint8_t* block, const auto& put) {
  const float d = fp16_at(block + 208);
  for (int run = 0; run < 16; ++run) {
    const float scale = d * static_cast<float>(static_cast<int8_t>(block[192 + run]));
    for (int i = 0; i < 16; ++i) {
      const int low = block[run / 8 * 64 + run % 4 * 16 + i] >> run % 8 / 4 * 4 & 15;
      put(16 * run + i, low + 16 * two_bits(block + 128, run, i) - 32, scale);
    }
  }
};

// d, halves 16
constexpr auto kDecodeIq4Nl = [](const uint8_t* block, const auto& put) {
  const float d = fp16_at(block);
  for_halves<16>(block + 2, [&](int i, int code) { put(i, kIq4Levels[code], d); });
};

// d, for each 32 values a scale of six bits (top bits 2, low bits 4), eight fields of halves 16
constexpr auto kDecodeIq4Xs = [](const uint8_t* block, const auto& put) {
  for (int run = 0; run < 8; ++run) {
    const int low = block[4 + run / 2] >> run % 2 * 4 & 15;
    const int high = block[2 + run / 4] >> run % 4 * 2 & 3;
    const float scale = fp16_at(block) * static_cast<float>(low + 16 * high - 32);
    for_halves<16>(block + 8 + 16 * run,
                   [&](int i, int code) { put(32 * run + i, kIq4Levels[code], scale); });
  }
};

// The scale's power of two 1, halves 16. ggml doubles the levels, and has no negative zero.
constexpr auto kDecodeMxfp4Gguf = [](const uint8_t* block, const auto& put) {
  const float scale = std::ldexp(1.0F, block[0] - 128);
  for_halves<16>(block + 1,
                 [&](int i, int code) { put(i, 2 * decoding::kE2M1[code] + 0.0F, scale); });
};

template <const WeightFormat& kFormat>
bool decodes(const auto& decode_block, const Weight& weight, int64_t row, int64_t first,
             int64_t count, const WeightTerms& out) {
  if (weight.format->id != kFormat.id) return false;
  const uint8_t* bytes =
      decoding::row_bytes(weight.codes, row) + first / kFormat.block_values * kFormat.block_bytes;
  decoding::into(out, [&](const auto& put) {
    for (int64_t done = 0; done < count; done += kFormat.block_values) {
      // A copy cannot overlap the output, which lets the loops take SIMD.
      const auto block = decoding::at<std::array<uint8_t, kFormat.block_bytes>>(bytes);
      bytes += kFormat.block_bytes;
      decode_block(block.data(),
                   [&](int i, auto level, float scale, float offset = decoding::kNoOffset) {
                     put(done + i, static_cast<float>(level), scale, offset);
                   });
    }
  });
  return true;
}

}  // namespace

Weight ggml_layout(const Weight& given) {
  const WeightFormat& format = *given.format;
  return {&format, given.rows, given.depth,
          decoding::shaped(DType::u8,
                           {given.rows, given.depth / format.block_values, format.block_bytes})};
}

void decode_ggml(const Weight& w, int64_t row, int64_t first, int64_t count,
                 const WeightTerms& out) {
  const bool known = decodes<kQ4_K>(kDecodeQ4_K, w, row, first, count, out) ||
                     decodes<kQ6_K>(kDecodeQ6_K, w, row, first, count, out) ||
                     decodes<kQ8_0>(kDecodeQ8_0, w, row, first, count, out) ||
                     decodes<kQ4_0>(kDecodeQ4_0, w, row, first, count, out) ||
                     decodes<kQ4_1>(kDecodeQ4_1, w, row, first, count, out) ||
                     decodes<kQ5_0>(kDecodeQ5_0, w, row, first, count, out) ||
                     decodes<kQ5_1>(kDecodeQ5_1, w, row, first, count, out) ||
                     decodes<kQ2_K>(kDecodeQ2_K, w, row, first, count, out) ||
                     decodes<kQ3_K>(kDecodeQ3_K, w, row, first, count, out) ||
                     decodes<kQ5_K>(kDecodeQ5_K, w, row, first, count, out) ||
                     decodes<kIq4Nl>(kDecodeIq4Nl, w, row, first, count, out) ||
                     decodes<kIq4Xs>(kDecodeIq4Xs, w, row, first, count, out) ||
                     decodes<kMxfp4Gguf>(kDecodeMxfp4Gguf, w, row, first, count, out);
  if (!known) throw std::logic_error(std::string(w.format->name) + " has no decoder");
}

}  // namespace plumbline
