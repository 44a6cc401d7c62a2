#pragma once

#include <cstdint>

#include "harness/judge/verdict_summary.h"
#include "reference/expected.h"

namespace plumbline {

// The first place at which a token's choices name no expert, or one named before; -1 if none does.
int64_t first_invalid_choice(const reference::Row& choices, int64_t experts);

// One token's choices, in any order. They are wrong if invalid, or if they pass over an expert that
// beats a chosen one by more than the two scores' slack.
Verdict judge_choices(const reference::Expected& expected, int64_t row,
                      const reference::Row& choices, int64_t token);

}  // namespace plumbline
