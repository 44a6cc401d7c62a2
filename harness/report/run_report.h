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

}  // namespace plumbline
