#pragma once

#include <cstdint>
#include <optional>
#include <string>
#include <vector>

#include "harness/cli/model_run.h"
#include "harness/generate/generate.h"

namespace plumbline {

// The flags of `bench generate`. What is unset comes from the checkpoint.
struct GenerateFlags {
  std::string model;
  std::string dtype;
  BackendSelection backends;

  std::vector<std::string> tokens;
  std::optional<std::string> system_tokens;
  std::string pixels;
  std::string embeddings;
  std::string save_cache;
  std::string load_cache;
  std::string kv_cache;
  bool rotate_cache = false;
  int64_t page_size = 0;
  int64_t memory_budget = 0;
  std::string offload_folder;
  AdapterFlags adapters;

  bool greedy = false;
  std::optional<double> temperature;
  std::optional<int64_t> top_k;
  std::optional<double> top_p;
  std::optional<double> repetition_penalty;
  int64_t seed = 1;
  std::optional<int64_t> max_new_tokens;
  std::optional<std::string> eos;
  bool ignore_eos = false;
  std::optional<int64_t> prefill_chunk;

  std::string assistant;
  int64_t draft_tokens = 4;

  bool no_roof = false;
  std::string logits;
  std::string json;

  void add_to(CLI::App& app);
  // Without the assistant. Prints a note on what it ignores of generation_config.json.
  GenerateJob job(const Checkpoint& checkpoint, Backend& backend) const;
};

// With --plugin and no --backend, that is the plugin's.
SelectedBackend only_backend(BackendSelection selection);
// For --dtype: the checkpoint's if the name is empty.
DType chosen_dtype(const std::string& name, const Checkpoint& checkpoint);

}  // namespace plumbline
