#include "harness/judge/diagnosis/error_map.h"

#include <fmt/format.h>
#include <fmt/ranges.h>

#include <algorithm>
#include <set>

namespace plumbline {
namespace {

using IndexSet = std::set<int64_t>;

// Says which of `all` are `wrong`; nothing if there is just one to choose from.
std::string which_of(const char* noun, const IndexSet& wrong, const IndexSet& all) {
  if (all.size() == 1) return {};
  if (wrong == all) return fmt::format("all {}s", noun);
  const int64_t first = *wrong.begin();
  if (wrong.size() == 1) return fmt::format("{} {} only", noun, first);
  if (std::distance(all.find(first), all.end()) == std::ssize(wrong))
    return fmt::format("from {} {} on", noun, first);

  std::vector<std::string> runs;
  for (auto run = wrong.begin(); run != wrong.end(); ++run) {
    const int64_t start = *run;
    while (wrong.contains(*run + 1)) ++run;
    runs.push_back(start == *run ? fmt::to_string(start) : fmt::format("{}-{}", start, *run));
  }
  if (runs.size() <= 6) return fmt::format("{}s {}", noun, fmt::join(runs, ", "));
  return fmt::format("{} of {} {}s, between {} and {}", wrong.size(), all.size(), noun, first,
                     *wrong.rbegin());
}

// An index and the two axes that it flattens.
struct AxisPair {
  IndexSet outer, inner, wrong_outer, wrong_inner;

  void add(int64_t index, int64_t inner_size, bool wrong) {
    outer.insert(index / inner_size);
    inner.insert(index % inner_size);
    if (!wrong) return;
    wrong_outer.insert(index / inner_size);
    wrong_inner.insert(index % inner_size);
  }
};

}  // namespace

ErrorMap::ErrorMap(int64_t sequences, int64_t tokens_each, int64_t heads, int64_t width)
    : tokens_each_(tokens_each),
      width_(width),
      wrong_channel_(heads * width),
      picture_{sequences * tokens_each, heads * width, heads,
               std::min<int64_t>(sequences * tokens_each, 72),
               std::min<int64_t>(heads * width, 192)} {
  picture_.cells.resize(picture_.rows * picture_.columns);
}

void ErrorMap::add(int64_t token, const std::vector<double>& shares) {
  worst_of_token_.emplace_back(token, std::ranges::max(shares));
  float* cells = &picture_.cells[token * picture_.rows / picture_.tokens * picture_.columns];
  for (int64_t channel = 0; channel < picture_.channels; ++channel) {
    float& cell = cells[channel * picture_.columns / picture_.channels];
    cell = std::max(cell, static_cast<float>(std::min(shares[channel], 1e30)));
    if (shares[channel] <= 1) continue;
    wrong_channel_[channel] = true;
    ++outside_;
  }
}

std::string ErrorMap::pattern() const {
  if (outside_ == 0)
    return "no single element is outside its budget; the error is small and spread out";
  AxisPair rows;
  AxisPair columns;
  for (const auto& [token, worst] : worst_of_token_) rows.add(token, tokens_each_, worst > 1);
  for (int64_t channel = 0; channel < picture_.channels; ++channel)
    columns.add(channel, width_, wrong_channel_[channel]);
  std::vector<std::string> parts = {which_of("sequence", rows.wrong_outer, rows.outer),
                                    which_of("token", rows.wrong_inner, rows.inner),
                                    which_of("head", columns.wrong_outer, columns.outer),
                                    which_of("channel", columns.wrong_inner, columns.inner)};
  std::erase(parts, "");
  return fmt::format("{} of {} elements outside their budget{}{}", outside_,
                     std::ssize(worst_of_token_) * picture_.channels, parts.empty() ? "" : ": ",
                     fmt::join(parts, "; "));
}

std::vector<int64_t> ErrorMap::telling_tokens(size_t count) const {
  IndexSet chosen;
  const size_t spread = std::min(count / 2, worst_of_token_.size());
  for (size_t i = 0; i < spread; ++i)
    chosen.insert(worst_of_token_[i * worst_of_token_.size() / spread].first);
  auto worst_first = worst_of_token_;
  std::ranges::stable_sort(worst_first, std::greater(), &std::pair<int64_t, double>::second);
  for (const auto& [token, worst] : worst_first) {
    if (chosen.size() < count) chosen.insert(token);
  }
  return {chosen.begin(), chosen.end()};
}

}  // namespace plumbline
