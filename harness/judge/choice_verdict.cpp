#include "harness/judge/choice_verdict.h"

#include <cmath>
#include <vector>

namespace plumbline {
namespace {

bool is_expert(double choice, int64_t experts) {
  return choice >= 0 && choice < static_cast<double>(experts) && choice == std::floor(choice);
}

}  // namespace

int64_t first_invalid_choice(const reference::Row& choices, int64_t experts) {
  for (int64_t j = 0; j < choices.size(); ++j) {
    if (!is_expert(choices(j), experts) || (choices.head(j) == choices(j)).any()) return j;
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
    verdict.test = is_expert(choices(j), scores.size()) ? "an expert chosen twice"
                                                        : "an expert that does not exist";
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
      verdict.test = "a better expert passed over";
      verdict.worst = {token, 0, j, choices(j), static_cast<double>(other)};
    }
  }
  return verdict;
}

}  // namespace plumbline
