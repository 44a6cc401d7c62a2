#include "kernels/api/formats/mxfp4.h"

#include <cmath>

#include "kernels/api/formats/decoding.h"

namespace plumbline {

Weight mxfp4_layout(const Weight& given) {
  const int64_t blocks = given.depth / kMxfp4BlockValues;
  return {given.format, given.rows, given.depth,
          decoding::shaped(DType::u8, {given.rows, blocks, kMxfp4BlockBytes}),
          decoding::shaped(DType::u8, {given.rows, blocks})};
}

void decode_mxfp4(const Weight& weight, int64_t row, int64_t first, int64_t count,
                  const WeightTerms& out) {
  const uint8_t* codes = decoding::row_bytes(weight.codes, row) + first / 2;
  const uint8_t* powers = decoding::row_bytes(weight.scales, row) + first / kMxfp4BlockValues;
  decoding::into(out, [&](const auto& put) {
    for (int64_t block = 0; block < count / kMxfp4BlockValues; ++block) {
      const float scale = std::ldexp(1.0F, powers[block] - 127);
      for (int64_t i = block * kMxfp4BlockBytes; i < (block + 1) * kMxfp4BlockBytes; ++i) {
        put(2 * i, decoding::kE2M1[codes[i] % 16], scale);
        put(2 * i + 1, decoding::kE2M1[codes[i] / 16], scale);
      }
    }
  });
}

}  // namespace plumbline
