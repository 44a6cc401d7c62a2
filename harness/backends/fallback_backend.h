#pragma once

#include <memory>
#include <string>

#include "harness/backends/backend.h"

namespace plumbline {

// A back end that can run a whole model. If `primary` implements every op, that is `primary`
// itself. Otherwise the ops that it lacks go to the back end named `fallback` (if empty, the
// built-in one for its device), and each kernel's name begins with that of the back end that runs
// it. An op that `primary` implements never falls back: what it refuses stays refused.
std::shared_ptr<Backend> with_fallback(const std::shared_ptr<Backend>& primary,
                                       const std::string& fallback = "");

// Whether what with_fallback returned has left every op so far to its fallback.
bool only_fell_back(const Backend& backend);

}  // namespace plumbline
