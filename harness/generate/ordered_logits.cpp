#include "harness/generate/ordered_logits.h"

#include <algorithm>
#include <limits>
#include <numeric>
#include <vector>

#include "reference/storage.h"

namespace plumbline {

void score_tokens(const TensorView& head, std::span<const double> hidden,
                  std::span<const int32_t> tokens, std::span<double> logits) {
  std::ranges::fill(logits, -std::numeric_limits<double>::infinity());
  std::vector<double> row(head.width());
  for (const int32_t token : tokens) {
    reference::load_row(head, token, row.data());
    logits[token] = std::transform_reduce(row.begin(), row.end(), hidden.begin(), 0.0);
  }
}

}  // namespace plumbline
