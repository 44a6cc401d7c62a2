#pragma once

#include <cstdint>
#include <filesystem>
#include <optional>
#include <string>
#include <vector>

#include "harness/generate/sampling.h"

namespace plumbline {

// Of a run, over all its sequences, with their padding.
inline constexpr int64_t kMostGenerationTokens = int64_t{1} << 24;

// A checkpoint's own way to generate, with transformers' defaults filled in.
struct GenerationConfig {
  bool samples = false;
  Sampling sampling{.temperature = 1, .top_k = 50};  // for when it does
  std::vector<int32_t> eos;
  std::optional<int32_t> start_token;  // of a decoder after an encoder
  int64_t max_new_tokens = 128;
  std::vector<std::string> ignored;  // keys that would change transformers' tokens, and not ours
};

// From the folder's generation_config.json or, as transformers does without one, its config.json.
GenerationConfig read_generation_config(const std::filesystem::path& folder);

}  // namespace plumbline
