#pragma once

#include "reference/expected.h"

namespace plumbline::reference {

// The errors of an op that is built on attention. Rows are the output's, for the request's tokens.
struct MoreVariance {
  Matrix of_output;
  // Of further channels of the queries, which add nothing to the scores but their errors, and the
  // keys' channels that those meet.
  Matrix of_queries;
  TensorView keys;
};

// Attention as its operands are.
std::vector<Expected> attend(const AttentionParams& op, const Request& request,
                             const MoreVariance& more = {});

}  // namespace plumbline::reference
