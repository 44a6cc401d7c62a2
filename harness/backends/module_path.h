#pragma once

#include <filesystem>

namespace plumbline {

// In lib/plumbline, beside the folder of the program or library that holds the harness.
std::filesystem::path module_path(const char* file);

}  // namespace plumbline
