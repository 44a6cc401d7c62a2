#pragma once

#include <cstdint>
#include <functional>
#include <optional>

#include "harness/trial/trial.h"

namespace plumbline {

struct CheckOutcome {
  Finding finding;
  std::optional<Case> smallest;  // when wrong: the smallest case found that is wrong too
};

// The verdict and the properties, for a case that the back end does not refuse. `alive` is called
// before each of the many runs that shrinking takes.
CheckOutcome check_case(
    Backend& backend, const Case& c, uint64_t seed, bool shrinks = true,
    const std::function<void()>& alive = [] {});

}  // namespace plumbline
