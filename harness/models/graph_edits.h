// What can be added to a decoder once it is open. Each throws InputError if it does not fit.
#pragma once

#include "harness/models/checkpoint.h"

namespace plumbline {

// A LoRA adapter, from a PEFT folder or a GGUF. It stays apart from the weights, as two thin
// projections beside each one that it adapts.
void add_adapter(Checkpoint& checkpoint, const std::filesystem::path& path, double scale);

// GGUFs, each with its strength. The sum of their directions for a layer is added to its output.
void add_control_vectors(Checkpoint& checkpoint,
                         const std::vector<std::pair<std::filesystem::path, double>>& files);

// Adds two inputs: flags for the tokens that have ids, and embeddings for the others. With
// `blocks`, a step may say which tokens see each other.
void take_embeddings(Checkpoint& checkpoint, bool blocks = false);

}  // namespace plumbline
