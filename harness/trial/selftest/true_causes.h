#pragma once

#include <cstdint>
#include <string_view>

#include "harness/trial/trial.h"

namespace plumbline {

enum class CauseTruth : uint8_t { none_claimed, true_cause, false_cause };

// Holds what a finding claims, be it a cause or undeclared rounding, against the bug that was
// planted in a kernel of that op.
CauseTruth truth_of(const Finding& finding, std::string_view op, std::string_view bug);

}  // namespace plumbline
