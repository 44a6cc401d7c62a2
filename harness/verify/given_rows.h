// The inputs that a dump gives a model besides its token ids.
#pragma once

#include "harness/verify/timeline.h"
#include "harness/verify/verify.h"

namespace plumbline {

// In place of ids.
bool runs_on_embeddings(const DumpStep& step);

// With the dump's rows of each activation that no node makes, and zeros in a step that lacks them.
// Throws InputError if they have another width, or are stored too coarsely.
Timeline timeline_of(const VerifyJob& job);

}  // namespace plumbline
