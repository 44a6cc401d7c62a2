#pragma once

#include <cstdint>
#include <functional>
#include <optional>
#include <string>
#include <vector>

#include "harness/backends/backend.h"
#include "harness/cases/work.h"
#include "harness/generate/sequences.h"
#include "harness/models/checkpoint.h"

namespace plumbline {

struct GenerateJob {
  const Checkpoint& model;
  Backend& backend;
  DType dtype = DType::f32;
  std::optional<DType> cache_codes;  // as in StateShape
  bool cache_rotated = false;

  int64_t page_size = 0;
  int64_t memory_budget = 0;           // bytes of resident memory; 0 for any
  std::string offload_folder;          // if set, the cache lies in files there
  Tokens system;                       // before every prompt, and computed once
  std::vector<Tokens> prompts;         // none, to save the system prompt's cache and stop
  std::string pixels;                  // a file of the images whose tokens the prompts have
  std::string embeddings;              // a file of rows that come before each prompt
  std::optional<int32_t> start_token;  // of a decoder after an encoder, unless it is the config's
  std::string save_cache;
  std::string load_cache;  // stands for `system`, which may then be empty

  Sampling sampling;
  Tokens eos;
  int64_t max_new_tokens = 1;
  int64_t prefill_chunk = 512;  // tokens of each sequence in one step

  const Checkpoint* assistant = nullptr;
  int64_t draft_tokens = 4;

  // Replaces each chosen token, so that ranks which share the model all go on with the same one.
  std::function<int32_t(int32_t token)> settle_token;
  // Sees each new token, and the logits [1, vocab] that it was chosen from, with the clock stopped.
  std::function<void(int64_t sequence, int32_t token, const TensorView& logits)> on_token;
};

struct Completion {
  int64_t prompt_tokens = 0;  // with the system prompt's
  Tokens tokens;              // with the EOS token, if one ended it
  bool ended_by_eos = false;
  std::vector<Tokens> drafts;  // of each round, without those past max_new_tokens
};

// Prefill ends when every sequence has its first token, and decode makes the others.
struct Phase {
  int64_t tokens = 0;  // over all sequences, without padding and what was loaded
  double seconds = 0;
  std::vector<Work> steps;  // the assistant's too
};

struct Generation {
  std::vector<Completion> completions;
  Phase prefill;
  Phase decode;
  double load_seconds = 0;  // before the prefill: weights, compiling, and the saved cache's file
  int64_t loaded_tokens = 0;
  std::string cache;          // its dtype and rings
  int64_t cache_bytes = 0;    // the assistant's too
  int64_t device_bytes = 0;   // taken from a device that has memory of its own
  int64_t decode_rounds = 0;  // steps of the target
  int64_t drafted = 0;
  int64_t accepted = 0;
};

// Throws InputError if the job cannot run, and std::runtime_error if a kernel fails or the logits
// are not finite.
Generation generate(const GenerateJob& job);

// Throws InputError, naming `what`, for a token that the text model cannot take.
void check_tokens(const std::string& what, const Tokens& tokens, const ModelConfig& config,
                  bool with_images = false);

// Throws InputError if the job cannot run. `system` is the job's, or that of its saved cache.
void check_job(const GenerateJob& job, const Tokens& system);

}  // namespace plumbline
