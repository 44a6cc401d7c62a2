#pragma once

#include <string>

#include "harness/generate/sequences.h"

namespace plumbline {

// "1,2,3", "1 2 3" or "[1, 2, 3]"; or "@FILE" for a file that holds such a list. Throws InputError
// that names the flag, or the file.
Tokens parse_token_list(const std::string& flag, const std::string& typed);

}  // namespace plumbline
