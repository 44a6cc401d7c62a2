#pragma once

#include <cstdint>
#include <functional>
#include <optional>
#include <vector>

#include "harness/backends/backend.h"
#include "harness/cases/case.h"
#include "harness/judge/diagnosis/inquiry.h"
#include "harness/judge/oracle.h"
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

// Runs the oracle's problem and judges it. If it passes, tests what must hold between runs: the
// same bits again, a prefill done in chunks and one decode step, and one sequence alone.
Finding check_with_properties(Backend& backend, Oracle& oracle, Effort effort);

// Runs cases like this wrong one, but of other lengths and on other inputs, so that a cause which
// fits by accident shows. `alive` is called before each run. The back end must outlive the result.
std::vector<Witness> sibling_cases(
    Backend& backend, const Case& c, uint64_t seed, const std::function<void()>& alive = [] {});

}  // namespace plumbline
