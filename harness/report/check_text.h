#pragma once

#include <string>

#include "harness/sweep/results.h"

namespace plumbline {

// A check has hundreds of cases, so this counts them by suite, and spells out only the failures,
// each with the command that replays it. `plugin_flags` are those that open the run's back ends.
std::string check_terminal(const RunResult& run, const std::string& plugin_flags);

}  // namespace plumbline
