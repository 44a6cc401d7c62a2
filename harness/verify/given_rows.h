// The inputs that a dump gives a model besides its token ids.
#pragma once

#include "harness/verify/reference_walk.h"
#include "harness/verify/verify.h"

namespace plumbline {

// What a stage takes from the one before.
struct Inherited {
  Ensembles values;                  // its graph's input, or its nodes' prefixes
  std::vector<uint8_t> prefix_real;  // [batch, slots of the prefix]
  std::vector<uint8_t> filled;       // by row, if it has images: whether the token is one's
  bool blocks = false;               // as in Feed
};

// In place of ids.
bool runs_on_embeddings(const DumpStep& step);

// With the dump's rows of each activation that no node makes, and zeros in a step that lacks them.
// Throws InputError if they have another width, or are stored too coarsely.
Timeline timeline_of(const VerifyJob& job);

}  // namespace plumbline
