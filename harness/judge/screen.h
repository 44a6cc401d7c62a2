#pragma once

#include <string>
#include <vector>

#include "reference/expected.h"

namespace plumbline {

// A budget costs ten times its op, so only a sample of a large output's tokens gets one. The screen
// compares every row with a second result, and names the tokens that differ most, ascending. It
// needs no tolerance, since it judges nothing.
//
// The second result is the built-in CPU kernel's, or the fp64 value if that is the `kernel` being
// screened. `result` is `op` with its outputs filled in, and `sample` the reference for some
// tokens.
reference::Indices most_different_tokens(const Op& op, const Op& result, const std::string& kernel,
                                         const std::vector<reference::Expected>& sample);

// How many rows the op writes of the output that `sample` is of.
int64_t written_rows(const Op& op, const reference::Expected& sample);

}  // namespace plumbline
