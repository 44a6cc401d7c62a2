#include "harness/generate/generation_config.h"

#include <map>
#include <set>

#include "harness/io/gguf.h"

namespace plumbline {
namespace {

std::vector<int32_t> eos_tokens(const JsonObject& json) {
  const std::vector<int64_t> ids = json.integers("eos_token_id", 0, INT32_MAX);
  return {ids.begin(), ids.end()};
}

// Those that are applied, and those that cannot change which tokens come.
bool is_accounted_for(const std::string& key) {
  static const std::set<std::string> kKeys = {"assistant_confidence_threshold",
                                              "bos_token_id",
                                              "compile_config",
                                              "decoder_start_token_id",
                                              "disable_compile",
                                              "do_sample",
                                              "eos_token_id",
                                              "is_assistant",
                                              "max_new_tokens",
                                              "num_assistant_tokens",
                                              "num_assistant_tokens_schedule",
                                              "pad_token_id",
                                              "repetition_penalty",
                                              "return_dict_in_generate",
                                              "temperature",
                                              "top_k",
                                              "top_p",
                                              "transformers_version",
                                              "use_cache"};
  return kKeys.contains(key) || key.starts_with('_') || key.starts_with("output_");
}

// In a file of generation settings every other key is one. config.json has the model's too, so
// there only these count.
std::vector<std::string> ignored_keys(const JsonObject& json, bool only_settings) {
  // Each with the value at which it does nothing.
  static const std::map<std::string, const char*> kNeutral = {
      {"assistant_lookbehind", "10"},
      {"bad_words_ids", "[]"},
      {"begin_suppress_tokens", "[]"},
      {"diversity_penalty", "0"},
      {"early_stopping", "false"},
      {"encoder_no_repeat_ngram_size", "0"},
      {"encoder_repetition_penalty", "1"},
      {"epsilon_cutoff", "0"},
      {"eta_cutoff", "0"},
      {"exponential_decay_length_penalty", "null"},
      {"forced_bos_token_id", "null"},
      {"forced_eos_token_id", "null"},
      {"guidance_scale", "1"},
      {"length_penalty", "1"},
      {"max_length", "20"},
      {"max_time", "null"},
      {"min_length", "0"},
      {"min_new_tokens", "0"},
      {"min_p", "0"},
      {"no_repeat_ngram_size", "0"},
      {"num_beam_groups", "1"},
      {"num_beams", "1"},
      {"num_return_sequences", "1"},
      {"penalty_alpha", "0"},
      {"remove_invalid_values", "false"},
      {"renormalize_logits", "false"},
      {"sequence_bias", "[]"},
      {"stop_strings", "[]"},
      {"suppress_tokens", "[]"},
      {"target_lookbehind", "10"},
      {"token_healing", "false"},
      {"top_h", "null"},
      {"typical_p", "1"}};
  std::vector<std::string> keys = json.keys();
  std::erase_if(keys, [&](const std::string& key) {
    if (!json.has(key)) return true;
    if (key == "cache_implementation") return !json.equals(key, R"("quantized")");
    if (key == "max_length" && json.has("max_new_tokens")) return true;  // which outranks it
    if (kNeutral.contains(key)) return json.equals(key, kNeutral.at(key));
    return !only_settings || is_accounted_for(key);
  });
  return keys;
}

GenerationConfig read_gguf_generation(const JsonObject& settings) {
  GenerationConfig config;
  for (const char* token : {"eos", "eot", "eom"}) {
    const std::string key = std::string("tokenizer.ggml.") + token + "_token_id";
    if (settings.has(key))
      config.eos.push_back(static_cast<int32_t>(settings.integer(key, 0, UINT32_MAX)));
  }
  std::erase_if(config.eos, [](int32_t token) { return token < 0; });
  return config;
}

}  // namespace

GenerationConfig read_generation_config(const std::filesystem::path& folder) {
  if (is_gguf(folder)) return read_gguf_generation(Gguf(folder).settings());
  const std::filesystem::path own = folder / "generation_config.json";
  std::error_code ignored;
  const bool has_own = exists(symlink_status(own, ignored));
  const JsonObject json = JsonObject::read(has_own ? own : folder / "config.json");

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
  config.eos = eos_tokens(json.has("eos_token_id")
                              ? json
                              : json.object(json.has("decoder") ? "decoder" : "text_config"));
  for (const char* key : {"bos_token_id", "decoder_start_token_id"}) {
    const std::vector<int64_t> ids = json.integers(key, INT32_MIN, INT32_MAX);
    if (ids.size() == 1 && ids[0] >= 0) config.start_token = ids[0];
  }
  config.max_new_tokens =
      json.integer("max_new_tokens", 1, kMostGenerationTokens, config.max_new_tokens);
  config.ignored = ignored_keys(json, has_own);
  return config;
}

}  // namespace plumbline
