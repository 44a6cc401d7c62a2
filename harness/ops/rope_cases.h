#pragma once

#include "harness/cases/case.h"
#include "harness/ops/rope_frequencies.h"

namespace plumbline {

// Llama 3's theta, with the scaling that the case's variant names.
RopeSettings rope_settings_of(const Case& c);

std::vector<AxisSpec> rope_axes(std::vector<std::string> variants);

}  // namespace plumbline
