#pragma once

#include <string>

#include "harness/sweep/results.h"

namespace plumbline {

// The date, a new run id, this host and this build. The rest is for the caller to fill in.
RunContext describe_host();

std::string plumbline_release();

// The most that this process has had in memory, mapped files included.
int64_t peak_resident_bytes();

// How long this process's threads have been ready to run but kept off a core, in all.
double seconds_waited_for_a_core();

}  // namespace plumbline
