#pragma once

#include <string>

#include "harness/history/comparison.h"

namespace plumbline {

std::string comparison_terminal(const Comparison& comparison);
std::string comparison_html(const Comparison& comparison);

}  // namespace plumbline
