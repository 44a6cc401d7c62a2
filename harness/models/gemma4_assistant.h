#pragma once

// Gemma 4's multi-token-prediction assistant: Gemma 4 layers without K and V, which read the cache
// of their target's last layer of the same type. One step drafts one token for each sequence.

#include <cstdint>
#include <span>
#include <vector>

#include "harness/models/checkpoint.h"
#include "harness/models/stored_weights.h"

namespace plumbline {

// The target's embedding of the newest token, then the hidden state that the token came from.
inline constexpr const char* kAssistantInput = "inputs_embeds";
// The hidden state for the next draft's input.
inline constexpr const char* kAssistantHidden = "post_projection";
// With ordered embeddings the graph ends in the clusters' scores. The logits of the best clusters'
// tokens come from the last norm's output; the other tokens get none.
inline constexpr const char* kClusterScores = "masked_embedding.centroids";
inline constexpr const char* kOrderedLogits = "masked_embedding";

// The config whose layers read this target's cache. Throws InputError if they cannot.
ModelConfig attached_to(ModelConfig assistant, const ModelConfig& target);

// Its values of kind cache_state, such as "shared_kv.full_attention.k", stand for the target's.
Graph assistant_graph(const ModelConfig& config);

// Empty without ordered embeddings.
std::vector<int32_t> read_token_ordering(const StoredWeights& files, const ModelConfig& config);
// [vocab, hidden], as stored.
TensorView head_weight(const Checkpoint& assistant);

// The tokens of the best clusters, a cluster after another. Among equal scores the higher
// `tie_breaks`, if given, wins.
std::vector<int32_t> tokens_of_best_clusters(const AssistantConfig& config,
                                             std::span<const int32_t> ordering,
                                             std::span<const double> scores,
                                             std::span<const double> tie_breaks = {});

}  // namespace plumbline
