#pragma once

#include <cstdint>
#include <functional>
#include <vector>

#include "harness/backends/backend.h"
#include "harness/cases/case.h"
#include "harness/judge/diagnosis/inquiry.h"

namespace plumbline {

// Runs cases like this wrong one, but of other lengths and on other inputs, so that a cause which
// fits by accident shows. `alive` is called before each run. The back end must outlive the result.
std::vector<Witness> sibling_cases(
    Backend& backend, const Case& c, uint64_t seed, const std::function<void()>& alive = [] {});

}  // namespace plumbline
