#include "harness/verify/rerouting.h"

#include <algorithm>
#include <cmath>
#include <utility>

#include "harness/judge/choice_verdict.h"

namespace plumbline {
namespace {

// Whether no expert that was left out has a logit clearly above a chosen one's. A softmax in the
// dump's dtype may merge logits that are a few roundings apart.
bool follows_own_logits(const Dump& dump, size_t step, const std::string& name, int64_t token,
                        const std::vector<double>& choices) {
  std::vector<double> logits = dump.read(step, name, token, 1);
  const auto listed = Eigen::Map<const reference::Row>(choices.data(), std::ssize(choices));
  if (first_invalid_choice(listed, std::ssize(logits)) >= 0) return false;
  double lowest = reference::kInfinity;
  for (const double choice : choices) {
    lowest =
        std::min(lowest, std::exchange(logits[static_cast<size_t>(choice)], -reference::kInfinity));
  }
  const double roundoff =
      std::max(reference::Format::of(dump.header().dtype).roundoff,
               reference::Format::of(dump.header().steps[step].tensors.at(name).storage).roundoff);
  return std::ranges::max(logits) - lowest <= 8 * roundoff * std::max(1.0, std::abs(lowest));
}

}  // namespace

Rerouting find_rerouting(const Dump& a, const Dump& b, size_t step, const std::string& choices,
                         const std::vector<bool>& skipped) {
  const std::string logits = choices.substr(0, choices.rfind('_')) + "_logits";
  const auto has_logits = [&](const Dump& dump) {
    const auto& tensors = dump.header().steps[step].tensors;
    return tensors.contains(logits) && tensors.at(logits).features > 0;
  };
  const int64_t tokens = std::ssize(skipped);
  const std::vector<double> all_a = a.read(step, choices, 0, tokens);
  const std::vector<double> all_b = b.read(step, choices, 0, tokens);
  const int64_t taken = std::ssize(all_a) / tokens;
  Rerouting found;
  for (int64_t token = 0; token < tokens; ++token) {
    const std::vector<double> x(&all_a[token * taken], &all_a[token * taken] + taken);
    const std::vector<double> y(&all_b[token * taken], &all_b[token * taken] + taken);
    if (skipped[token] || std::ranges::is_permutation(x, y)) continue;
    const bool explained = (!has_logits(a) || follows_own_logits(a, step, logits, token, x)) &&
                           (!has_logits(b) || follows_own_logits(b, step, logits, token, y));
    (explained ? found.near_ties : found.faults).push_back(token);
  }
  return found;
}

}  // namespace plumbline
