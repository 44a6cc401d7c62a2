#pragma once

#include "reference/expected.h"

namespace plumbline::reference {

// Attention as its operands are. `more_variance`, for an op that is built on it, has the output's
// rows for the request's tokens.
std::vector<Expected> attend(const AttentionParams& op, const Request& request,
                             const Matrix& more_variance = {});

}  // namespace plumbline::reference
