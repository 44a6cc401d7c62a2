// The arithmetic of an all-reduce, with every rank's part at hand.

#include <algorithm>
#include <cmath>

#include "harness/cases/op_cases.h"

namespace plumbline {
namespace {

Op all_reduce_layout(const Case& c) {
  const int64_t tokens = c.number("tokens");
  const int64_t ranks = c.number("ranks");
  const int64_t hidden = c.number("hidden");
  // Rank after rank, as a gather leaves them.
  return AllReduceParams{case_tensor(c, {ranks, tokens, hidden}, 16).transposed(0, 1),
                         case_tensor(c, {tokens, hidden})};
}

void fill_all_reduce(const Case& c, const Op& op, Random& random) {
  const std::string& probe = c.text("input");
  const int64_t ranks = c.number("ranks");
  fill_random(operand(op, "parts"), random, 1, [&](int64_t row, std::span<float> values) {
    const int64_t rank = row % ranks;
    for (float& value : values) {
      // The sum is far smaller than the running sums, which shows where those are rounded.
      if (probe == "cancelling" && (rank == 0 || rank == ranks - 1)) value += rank == 0 ? 64 : -64;
      // Every part counts fully, and no error averages out.
      if (probe == "one_sign") value = std::abs(value);
    }
  });
}

}  // namespace

OpCases all_reduce_cases() {
  return {{"all_reduce",
           axes_of({"tokens", "hidden", "ranks"}, {"strided"}, {"cancelling", "one_sign"})},
          all_reduce_layout,
          fill_all_reduce};
}

}  // namespace plumbline
