#pragma once

#include <memory>

#include "harness/backends/backend.h"
#include "harness/ranks/ranks.h"

namespace plumbline {

// What an all-reduce sums in.
enum class ReduceIn : uint8_t {
  fp32,   // the ranks gather each other's parts, and the back end's kernel adds them
  model,  // MPI's or NCCL's own all-reduce, in the model's dtype
};

// The back end, for one rank's graph: an op that communicates also sums the parts of the other
// ranks.
std::shared_ptr<Backend> across_ranks(std::shared_ptr<Backend> backend, Ranks& ranks,
                                      ReduceIn reduce_in);

}  // namespace plumbline
