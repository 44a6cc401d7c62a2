#include "harness/trial/ranked_findings.h"

#include <fmt/format.h>

#include <algorithm>
#include <array>
#include <stdexcept>
#include <utility>

namespace plumbline {

std::optional<std::string> refusal_of_any(Ranks* ranks, std::optional<std::string> mine) {
  if (ranks == nullptr) return mine;
  for (const std::string& reason : ranks->gather_texts(mine.value_or(""))) {
    if (!reason.empty()) return reason;
  }
  return std::nullopt;
}

Finding worst_of_all(Ranks* ranks, Finding mine) {
  if (ranks == nullptr) return mine;
  const auto all = ranks->gather(std::array{mine.passed ? 0.0 : 1.0, mine.error_over_budget});
  const auto badness = [](const auto& found) { return found[0] > 0 ? 2 : found[1]; };
  const auto rank = static_cast<int>(std::ranges::max_element(all, {}, badness) - all.begin());
  Finding worst{
      .passed = all[rank][0] == 0, .error_over_budget = all[rank][1], .coverage = mine.coverage};
  if (worst.passed) return worst;
  worst.reason = fmt::format("on rank {}: {}", rank, ranks->from(rank, mine.reason));
  worst.causes.resize(ranks->gather(mine.causes.size())[rank]);
  mine.causes.resize(worst.causes.size());
  for (size_t i = 0; i < worst.causes.size(); ++i)
    worst.causes[i] = ranks->from(rank, mine.causes[i]);
  return worst;
}

std::vector<OpTime> times_of_all(Ranks* ranks, std::vector<OpTime> mine) {
  if (ranks == nullptr) return mine;
  if (std::ranges::count(ranks->gather(mine.size()), mine.size()) != ranks->count())
    throw std::runtime_error("the ranks fused the layer differently; try the variant 'unfused'");
  for (OpTime& op : mine) {
    const std::vector<double> seconds = ranks->gather(op.seconds);
    op.seconds = op.communicates ? std::ranges::min(seconds) : std::ranges::max(seconds);
    for (const Work& work : ranks->gather(std::exchange(op.work, {}))) op.work += work;
  }
  return mine;
}

}  // namespace plumbline
