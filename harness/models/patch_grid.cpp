#include <fmt/format.h>
#include <fmt/ranges.h>

#include <algorithm>
#include <cmath>

#include "harness/io/tensor_store.h"
#include "harness/models/encoding.h"
#include "harness/models/feed.h"

namespace plumbline {

// A patch's pixels are in the order of a convolution's weight: by channel, row and column.
std::vector<double> PatchGrid::rows_of(std::span<const double> pixels) const {
  std::vector<double> rows(class_token ? features() : 0);
  for (int64_t index = 0; index < patches(); ++index) {
    const auto [down, across] = std::div(index, width / patch);
    for (int64_t line = 0; line < channels * patch; ++line) {
      const int64_t first =
          (line / patch * height + down * patch + line % patch) * width + across * patch;
      std::ranges::copy(pixels.subspan(first, patch), std::back_inserter(rows));
    }
  }
  return rows;
}

std::vector<int64_t> Feed::grouped(int64_t rows) const {
  const auto side = static_cast<int64_t>(std::sqrt(tokens));
  const int64_t squares = patches / side;
  std::vector<int64_t> sources;
  for (int64_t first = 0; first < rows; first += patches * patches) {
    for (int64_t i = 0; i < squares * squares * tokens; ++i) {
      const auto [down, across] = std::div(i / tokens, squares);
      sources.push_back(first + (down * side + i % tokens / side) * patches + across * side +
                        i % side);
    }
  }
  return sources;
}

int64_t PatchGrid::count_images(const TensorStore& store, const std::string& array,
                                const std::filesystem::path& file) const {
  const StoredArray& stored = store.array(array);
  const int64_t count = stored.shape.size() == 4 ? stored.shape[0] : 1;
  const std::vector one = {channels, height, width}, all = {count, channels, height, width};
  if ((stored.shape != one && stored.shape != all) || count == 0 || !stored.type.float_dtype()) {
    reject_file(file, fmt::format("{} has shape {}, but the model takes floats of [images, {}]",
                                  array, stored.shape, fmt::join(one, ", ")));
  }
  return count;
}

}  // namespace plumbline
