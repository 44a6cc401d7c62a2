#pragma once

#include <string_view>

#include "harness/cli/command.h"

namespace plumbline {

// Throws InputError if the parsed flags name a file as an output and also as an input or another
// output, under any spelling or link. A flag means the same in every command, so none is exempt.
// `out_files` are those that --out writes in its folder, with spaces between them.
void refuse_overwrites(const CLI::App& app, std::string_view out_files = "");

}  // namespace plumbline
