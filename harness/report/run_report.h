#pragma once

#include <string>

#include "harness/sweep/results.h"

namespace plumbline {

// A sweep or a check, in each of the formats that bench writes beside its JSON.
std::string run_terminal(const RunResult& run);
std::string run_html(const RunResult& run);
std::string run_markdown(const RunResult& run);
std::string run_csv(const RunResult& run);
std::string run_junit(const RunResult& run);

// A check has hundreds of cases, so this counts them by suite, and spells out only the failures,
// each with the command that replays it. `plugin_flags` are those that open the run's back ends.
std::string check_terminal(const RunResult& run, const std::string& plugin_flags);

}  // namespace plumbline
