#pragma once

#include <filesystem>
#include <map>
#include <string>

#include "harness/io/dump.h"

namespace plumbline {

// A header with no steps yet. Throws InputError naming `path`.
DumpHeader read_dump_attributes(const std::map<std::string, std::string>& attributes,
                                const std::filesystem::path& path);

}  // namespace plumbline
