#pragma once

#include <cstdint>

#include "kernels/api/op.h"
#include "reference/matrix.h"

namespace plumbline {

// The tokens to judge, ascending: all of a small op's. Of a large one's, a seeded sample that has
// the ends of the first and last sequence and both sides of every power of two, where tiles end.
reference::Indices sample_tokens(const Op& op, uint64_t seed);

// Two at random, or the only one.
reference::Indices spot_tokens(const Op& op, uint64_t seed);

}  // namespace plumbline
