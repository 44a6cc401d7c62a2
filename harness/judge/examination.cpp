#include "harness/judge/examination.h"

namespace plumbline {

void Examination::add(const reference::Expected& expected, const reference::Indices& requested) {
  if (expected.operand != operand_) return;
  const reference::Matrix actual = actual_(expected);
  const reference::Indices tokens = expected.tokens(requested);
  std::vector<std::optional<Place>> places;
  for (const int64_t token : tokens)
    places.push_back(place_ ? place_(token) : Place{.token = token});
  std::vector<Judge> by_token(tokens.size());
#pragma omp parallel for if (actual.size() > 1 << 13)
  for (int64_t i = 0; i < std::ssize(tokens); ++i) {
    if (const std::optional<Place>& at = places[i])
      by_token[i].add(expected, actual, i, at->token, at->repeats);
  }
  for (size_t i = 0; i < tokens.size(); ++i) {
    if (const std::optional<Place>& at = places[i]) judges_[at->verdict].add(by_token[i]);
  }
}

}  // namespace plumbline
