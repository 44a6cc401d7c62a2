#include "kernels/api/formats/nvfp4.h"

#include "kernels/api/formats/decoding.h"

namespace plumbline {

Weight nvfp4_layout(const Weight& given) {
  using namespace decoding;
  return {.format = given.format,
          .rows = given.rows,
          .depth = given.depth,
          .codes = shaped(DType::u8, {given.rows, given.depth / 2}),
          .scales = shaped(DType::f8, {given.rows, given.depth / kNvfp4.block_values}),
          .factors = shaped(DType::f32, {count_along(given.factors, 0, given.rows, 1), 1})};
}

void decode_nvfp4(const Weight& weight, int64_t row, int64_t first, int64_t count,
                  const WeightTerms& out) {
  using namespace decoding;
  constexpr int64_t kBlock = kNvfp4.block_values;
  const uint8_t* codes = row_bytes(weight.codes, row) + first / 2;
  const uint8_t* scales = row_bytes(weight.scales, row) + first / kBlock;
  const auto factor = at<float>(weight.factors, row * weight.factors.shape[0] / weight.rows, 0);
  into(out, [&](const auto& put) {
    for (int64_t block = 0; block < count / kBlock; ++block) {
      const float scale = kE4M3[scales[block]] / factor;
      for (int64_t i = block * kBlock / 2; i < (block + 1) * kBlock / 2; ++i) {
        put(2 * i, kE2M1[codes[i] % 16], scale);
        put(2 * i + 1, kE2M1[codes[i] / 16], scale);
      }
    }
  });
}

}  // namespace plumbline
