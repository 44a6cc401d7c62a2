#pragma once

#include <functional>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "harness/cases/case.h"
#include "harness/cases/workload_spec.h"

namespace plumbline {

std::pair<const WorkloadSpec&, const CaseGroup&> case_group(std::string_view name);
// A group's edges, with no suite and no dtype yet.
std::vector<Case> edge_cases(std::string_view name);
// The same for any rows in that form.
std::vector<Case> cases_of_rows(const std::string& workload, const std::string& text);

// What `bench check` runs for a sweep's cases: the edge cases and the generated cases of each
// suite's ops, in every dtype, and the suite's own cases that are small. The `pinned` axes keep the
// values that the sweep has. A generated case runs under the first suite that it is `wanted` in.
std::vector<Case> check_cases(
    const std::vector<Case>& sweep, const std::vector<std::string>& pinned,
    const std::function<bool(const std::string&)>& wanted = [](const std::string&) {
      return true;
    });

// A number if it reads as one.
AxisValue axis_value_of(const std::string& text);
// Nothing for axes that contradict each other.
std::optional<Case> resolve_if_sound(const Case& c);

// "WORKLOAD/dtype:bf16/batch:1/...", which names a case without a suite, and back again.
std::string case_text(const Case& c);
Case parse_case(std::string_view text);

// Cases of a group of edge_cases(), without a suite, in which these meet: every two variants; each
// variant and each size or probe; and, with no variant, every two sizes or probes. A case has no
// variant besides those that it is for, since a kernel that lacks one is spared the whole case.
std::vector<Case> generated_cases(std::string_view group);

}  // namespace plumbline
