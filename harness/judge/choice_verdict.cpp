#include <cmath>
#include <vector>

#include "harness/judge/verdict.h"

namespace plumbline {
namespace {

bool is_option(double choice, int64_t options) {
  return choice >= 0 && choice < static_cast<double>(options) && choice == std::floor(choice);
}

}  // namespace

int64_t first_invalid_choice(const reference::Row& choices, int64_t options) {
  for (int64_t j = 0; j < choices.size(); ++j) {
    if (!is_option(choices(j), options) || (choices.head(j) == choices(j)).any()) return j;
  }
  return -1;
}

Verdict judge_choices(const reference::Expected& expected, int64_t row,
                      const reference::Row& choices, int64_t token) {
  const auto scores = expected.scores.row(row);
  const auto slack = expected.score_slack.row(row);
  Verdict verdict{.elements = choices.size()};
  if (const int64_t j = first_invalid_choice(choices, scores.size()); j >= 0) {
    verdict.error_over_budget = reference::kInfinity;
    verdict.test =
        "an " + std::string(expected.option) +
        (is_option(choices(j), scores.size()) ? " chosen twice" : " that does not exist");
    verdict.worst = {token, 0, j, choices(j), expected.value(row, j)};
    return verdict;
  }
  std::vector<bool> taken(scores.size());
  for (const double choice : choices) taken[static_cast<size_t>(choice)] = true;
  for (int64_t other = 0; other < scores.size(); ++other) {
    for (int64_t j = 0; !taken[other] && j < choices.size(); ++j) {
      const auto chosen = static_cast<int64_t>(choices(j));
      const double share = (scores(other) - scores(chosen)) / (slack(other) + slack(chosen));
      if (!(share > verdict.error_over_budget)) continue;
      verdict.error_over_budget = share;
      verdict.test = "a better " + std::string(expected.option) + " passed over";
      verdict.worst = {token, 0, j, choices(j), static_cast<double>(other)};
    }
  }
  return verdict;
}

}  // namespace plumbline
