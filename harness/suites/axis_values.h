#pragma once

#include <cstdint>
#include <map>
#include <string>
#include <string_view>
#include <vector>

#include "harness/cases/workload_spec.h"

namespace plumbline {

// The most cases that one run may hold.
inline constexpr int64_t kMaxCases = 20'000;

// The values that each axis takes. On a numeric axis, a text value names another axis to follow.
using Axes = std::map<std::string, std::vector<AxisValue>>;

// Null if the workload has no such axis.
const AxisSpec* find_axis(const WorkloadSpec& workload, std::string_view name);
std::vector<std::string> axis_names(const WorkloadSpec& workload);

std::string_view trimmed(std::string_view text);

// Reads "8192", "8k", "bf16,fp16", "128..32768*4" (doubling, if no step is given) or "1..8+1".
// Throws InputError naming the axis.
std::vector<AxisValue> parse_axis_values(const AxisSpec& axis, std::string_view text);

}  // namespace plumbline
