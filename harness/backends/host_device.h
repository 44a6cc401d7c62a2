#pragma once

#include <string>
#include <string_view>

#include "harness/backends/device.h"

namespace plumbline {

// This process's memory and CPU threads.
Device& host_device();

// The rest of the first "key: value" line of a /proc file; empty if there is none.
std::string proc_field(const char* path, std::string_view key);

}  // namespace plumbline
