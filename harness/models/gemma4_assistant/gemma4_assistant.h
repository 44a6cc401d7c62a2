#pragma once

// Gemma 4's multi-token-prediction assistant: Gemma 4 layers without K and V, which read the cache
// of their target's last layer of the same type. One step drafts one token for each sequence.

#include <cstdint>
#include <span>
#include <vector>

#include "harness/models/assistant.h"
#include "harness/models/checkpoint.h"
#include "harness/models/gemma4/gemma4.h"

namespace plumbline {

// The hidden state for the next draft's input.
inline constexpr const char* kAssistantHidden = "post_projection";
// With ordered embeddings the graph ends in the clusters' scores. The logits of the best clusters'
// tokens come from the last norm's output; the other tokens get none.
inline constexpr const char* kClusterScores = "masked_embedding.centroids";
inline constexpr const char* kOrderedLogits = "masked_embedding";

// Its input, kGivenEmbeddings, is the target's embedding of the newest token, then the hidden state
// that the token came from.
struct Gemma4Assistant : Gemma4, Assistant {
  Gemma4Assistant(const JsonObject& json, Kind kind);

  // Its values of kind cache_state, such as "shared_kv.full_attention.k", stand for the target's.
  Graph graph() const override;
  const Assistant* assistant() const override { return this; }
  void read_tables(const StoredWeights& files) override;

  void check_target(const ModelConfig& target) const override { attached_to(target); }
  std::unique_ptr<Drafter> drafter(LoadedModel& model, LoadedModel& target, Decoder& decoder,
                                   Sequences& sequences, int64_t drafts) const override;
  VerifyResult verify(const VerifyJob& job) const override;

  // The config whose layers read this target's cache. Throws InputError if they cannot.
  Gemma4Assistant attached_to(const ModelConfig& target) const;
  // [vocab, hidden], as stored.
  TensorView head_weight(const Checkpoint& checkpoint) const;
  // With ordered embeddings: the logits of one token, -infinity outside its best clusters.
  void ordered_logits(const TensorView& table, std::span<const double> normed,
                      std::span<const double> scores, std::span<double> logits) const;
  void judge_ordered_logits(const VerifyJob& job, VerifyResult& result) const;

  int64_t target_hidden = 0;
  int64_t clusters = 0;       // of tokens, if the embeddings are ordered
  int64_t best_clusters = 0;  // how many of them get logits
  std::vector<int32_t> token_ordering;
};

}  // namespace plumbline
