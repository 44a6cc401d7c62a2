#pragma once

#include <string_view>
#include <vector>

#include "harness/cases/case.h"

namespace plumbline {

// Cases of a group of edge_cases(), without a suite, in which these meet: every two variants; each
// variant and each size or probe; and, with no variant, every two sizes or probes. A case has no
// variant besides those that it is for, since a kernel that lacks one is spared the whole case.
std::vector<Case> generated_cases(std::string_view group);

}  // namespace plumbline
