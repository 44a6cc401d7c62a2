#include "harness/base/random.h"

#include <cmath>
#include <vector>

#include "reference/storage.h"

namespace plumbline {

void fill_random(const TensorView& tensor, Random& random, float deviation,
                 const std::function<void(int64_t, std::span<float>)>& shape) {
  if (!tensor) return;
  const uint64_t seed = random.bits();
#pragma omp parallel if (tensor.elements() > 1 << 18)
  {
    std::vector<float> values(tensor.width());
#pragma omp for
    for (int64_t row = 0; row < tensor.rows(); ++row) {
      Random row_random(seed + row);
      for (float& value : values) value = deviation * row_random.bell();
      if (shape) shape(row, values);
      reference::store_row(tensor, row, values.data());
    }
  }
}

void fill_matrix(const TensorView& weight, Random& random) {
  fill_random(weight, random, 1 / std::sqrt(static_cast<float>(weight.width())));
}

void fill_norm_weight(const TensorView& weight, Random& random) {
  fill_random(weight, random, 0.25F, [](int64_t, std::span<float> values) {
    for (float& value : values) value += 1;
  });
}

}  // namespace plumbline
