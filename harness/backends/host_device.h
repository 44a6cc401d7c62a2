#pragma once

#include <string>
#include <string_view>
#include <vector>

#include "harness/backends/device.h"

namespace plumbline {

// This process's memory and CPU threads.
Device& host_device();

// The rest of the first "key: value" line of a /proc file; empty if there is none.
std::string proc_field(const char* path, std::string_view key);

// The host's ways of reaching a roof, each a few milliseconds on all of OpenMP's threads. The
// memory probes share one buffer, several times the last-level cache, which lives as long as the
// process.
std::vector<RoofProbe> host_probes(Roof roof, DType dtype);

}  // namespace plumbline
