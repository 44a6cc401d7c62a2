#pragma once

// Readers of the config.json keys that families share. Each throws InputError naming the key.

#include <cstdint>
#include <functional>
#include <map>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "harness/base/input_error.h"
#include "harness/io/json_object.h"
#include "harness/models/config.h"

namespace plumbline {

inline constexpr int64_t kMaxConfigLayers = 1024;
inline constexpr int64_t kMaxConfigHeads = 1024;
inline constexpr int64_t kMaxConfigExperts = 1024;
inline constexpr int64_t kMaxConfigWidth = int64_t{1} << 18;
inline constexpr int64_t kMaxConfigVocab = int64_t{1} << 22;

// What transformers takes for a missing key. A kv_heads or head_dim of 0 is derived from the rest.
struct DecoderDefaults {
  int64_t layers = 0;
  int64_t hidden = 0;
  int64_t intermediate = 0;
  int64_t heads = 0;
  int64_t kv_heads = 0;
  int64_t head_dim = 0;
  int64_t vocab = 0;
  double norm_eps = 1e-6;
  bool tied_embeddings = false;
  const char* activation_key = "hidden_act";
  const char* activation = "silu";
};

// Layers that are all alike, with full attention and default RoPE.
ModelConfig read_decoder(const JsonObject& json, const DecoderDefaults& defaults);
void read_kv_heads(const JsonObject& json, const std::string& key, int64_t heads,
                   LayerConfig& layer);
void read_head_dim(const JsonObject& json, const std::string& key, LayerConfig& layer);
// attention_bias, for all four projections.
void read_attention_bias(const JsonObject& json, bool fallback, ModelConfig& config);

// sliding_window, or 0 if it is null.
int64_t read_window(const JsonObject& json, int64_t fallback);
// Gives the window to the layers that layer_types calls sliding or, without it, that `slides`
// picks.
void read_layer_types(const JsonObject& json, int64_t window,
                      const std::function<bool(int64_t layer)>& slides, ModelConfig& config);

// How many experts there are, under either of its names, and how many a token takes.
void read_expert_counts(const JsonObject& json, const std::string& top_k_key,
                        std::optional<int64_t> count, std::optional<int64_t> top_k,
                        ExpertsConfig& experts);

double positive_number(const JsonObject& json, const std::string& key,
                       std::optional<double> fallback = {});
// 0 if it is null.
double read_softcap(const JsonObject& json, const std::string& key, double fallback);

// One object of RoPE parameters. `top` holds the keys that may stand beside it.
RopeSettings read_rope_parameters(const JsonObject& json, const JsonObject& top,
                                  double default_theta, double default_length);
// The RoPE of every layer, in either spelling.
void read_rope(const JsonObject& top, double default_theta, double default_length,
               ModelConfig& config);

template <class Value>
const Value& config_choice(const JsonObject& json, const std::string& key, const std::string& name,
                           std::string_view kind, const std::map<std::string, Value>& choices) {
  if (choices.contains(name)) return choices.at(name);
  std::vector<std::string> known;
  known.reserve(choices.size());
  for (const auto& [choice, value] : choices) known.push_back(choice);
  json.reject(key, unknown_name(kind, name, known));
}

}  // namespace plumbline
