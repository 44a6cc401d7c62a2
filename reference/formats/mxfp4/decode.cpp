#include <cmath>

#include "kernels/api/formats/mxfp4.h"
#include "reference/weights.h"

namespace plumbline::reference {

template <>
void decode_row<&kMxfp4>(const uint8_t* codes, const uint8_t* scales, int64_t blocks,
                         float* values) {
  constexpr std::array<float, 16> kValues = {0, 0.5,  1,  1.5,  2,  3,  4,  6,
                                             0, -0.5, -1, -1.5, -2, -3, -4, -6};
  for (int64_t block = 0; block < blocks; ++block) {
    const float scale = std::ldexp(1.0F, scales[block] - 127);
    for (int64_t i = block * kMxfp4BlockBytes; i < (block + 1) * kMxfp4BlockBytes; ++i) {
      values[2 * i] = scale * kValues[codes[i] % 16];
      values[2 * i + 1] = scale * kValues[codes[i] / 16];
    }
  }
}

}  // namespace plumbline::reference
