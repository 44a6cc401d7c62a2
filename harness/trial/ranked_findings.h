#pragma once

#include <optional>
#include <string>
#include <vector>

#include "harness/ranks/ranks.h"
#include "harness/trial/trial.h"

// What the ranks of a split layer found, combined alike on each, so that all take the same next
// step. Without ranks each returns its argument.
namespace plumbline {

std::optional<std::string> refusal_of_any(Ranks* ranks, std::optional<std::string> mine);

// The lowest wrong rank's, or else the one nearest its budget.
Finding worst_of_all(Ranks* ranks, Finding mine);

// Each op's work summed over the ranks. A computation takes the slowest rank's time. An all-reduce
// takes the quickest's, since the others' include waiting for that one to arrive.
std::vector<OpTime> times_of_all(Ranks* ranks, std::vector<OpTime> mine);

}  // namespace plumbline
