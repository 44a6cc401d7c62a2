#pragma once

#include <cstdint>
#include <memory>
#include <vector>

#include "harness/generate/sequences.h"
#include "harness/generate/stepper.h"

namespace plumbline {

// The start of one sequence, with its keys and values.
struct CachedPrompt {
  Tokens tokens;
  SavedState state;
  std::shared_ptr<const void> file;  // that the state's tensors lie in, if it was loaded
};

// `start`, which may be empty, and then `more`.
CachedPrompt extended(LoadedModel& model, const CachedPrompt& start, const Tokens& more,
                      int64_t chunk);

// The state from which a batch of prompts after `system` has shortest_prompt() slots to go. Padding
// between the system prompt and a prompt would count towards a sliding window; so the padding stays
// on the left, and the longer prompts run alone until they are level with the shortest.
SavedState batch_state(LoadedModel& model, const CachedPrompt& system,
                       const std::vector<Tokens>& prompts, int64_t chunk);

int64_t shortest_prompt(const std::vector<Tokens>& prompts);

}  // namespace plumbline
