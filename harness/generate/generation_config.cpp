#include "harness/generate/generation_config.h"

#include <map>

#include "harness/io/json_object.h"

namespace plumbline {
namespace {

std::vector<int32_t> eos_tokens(const JsonObject& json) {
  const std::vector<int64_t> ids = json.integers("eos_token_id", 0, INT32_MAX);
  return {ids.begin(), ids.end()};
}

std::vector<std::string> ignored_keys(const JsonObject& json) {
  // Each with the value at which it does nothing.
  static const std::map<std::string, double> kNumbers = {
      {"epsilon_cutoff", 0}, {"eta_cutoff", 0}, {"guidance_scale", 1},       {"min_length", 0},
      {"min_new_tokens", 0}, {"min_p", 0},      {"no_repeat_ngram_size", 0}, {"num_beams", 1},
      {"penalty_alpha", 0},  {"typical_p", 1}};
  std::vector<std::string> keys;
  for (const auto& [key, neutral] : kNumbers) {
    if (json.number(key, neutral) != neutral) keys.push_back(key);
  }
  for (const char* key :
       {"bad_words_ids", "begin_suppress_tokens", "forced_bos_token_id", "forced_eos_token_id",
        "sequence_bias", "stop_strings", "suppress_tokens", "top_h"}) {
    if (json.has(key)) keys.emplace_back(key);
  }
  return keys;
}

}  // namespace

GenerationConfig read_generation_config(const std::filesystem::path& folder) {
  const std::filesystem::path own = folder / "generation_config.json";
  std::error_code ignored;
  const JsonObject json =
      JsonObject::read(exists(symlink_status(own, ignored)) ? own : folder / "config.json");

  GenerationConfig config;
  config.samples = json.flag("do_sample", config.samples);
  Sampling& sampling = config.sampling;
  sampling.repetition_penalty = json.number("repetition_penalty", sampling.repetition_penalty);
  sampling.temperature = json.number("temperature", sampling.temperature);
  sampling.top_k = json.integer("top_k", 0, INT32_MAX, sampling.top_k);
  sampling.top_p = json.number("top_p", sampling.top_p);
  if (sampling.repetition_penalty <= 0) json.reject("repetition_penalty", "must be above 0");
  if (sampling.temperature < 0) json.reject("temperature", "must not be negative");
  if (sampling.top_p < 0 || sampling.top_p > 1) json.reject("top_p", "must be from 0 to 1");
  config.eos = eos_tokens(json.has("eos_token_id") ? json : json.object("text_config"));
  config.max_new_tokens =
      json.integer("max_new_tokens", 1, kMostGenerationTokens, config.max_new_tokens);
  config.ignored = ignored_keys(json);
  return config;
}

}  // namespace plumbline
