// The keys of config.json that decoders share.

#include <fmt/format.h>

#include <limits>

#include "harness/models/blocks/decoder.h"

namespace plumbline {
namespace {

Activation read_activation(const JsonObject& json, const std::string& key,
                           const std::string& fallback) {
  static const std::map<std::string, Activation> kActivations = {
      {"silu", Activation::silu},          {"swish", Activation::silu},
      {"gelu", Activation::gelu_erf},      {"gelu_pytorch_tanh", Activation::gelu_tanh},
      {"gelu_new", Activation::gelu_tanh}, {"relu", Activation::relu}};
  return json.choice(key, json.text(key, fallback), "activation", kActivations);
}

}  // namespace

double positive_number(const JsonObject& json, const std::string& key,
                       std::optional<double> fallback) {
  const double value = json.number(key, fallback);
  if (value <= 0) json.reject(key, fmt::format("must be positive, not {}", value));
  if (value < 1e-30 || value > 1e30) json.reject(key, "must be from 1e-30 to 1e30");
  return value;
}

double read_softcap(const JsonObject& json, const std::string& key, double fallback) {
  if (json.has(key)) return positive_number(json, key);
  return json.is_null(key) ? 0 : fallback;
}

void DecoderConfig::read_kv_heads(const JsonObject& json, const std::string& key,
                                  LayerConfig& layer) const {
  layer.kv_heads = json.integer(key, 1, kMaxConfigHeads, layer.kv_heads);
  if (heads % layer.kv_heads != 0) {
    json.reject(key,
                fmt::format("{} does not divide num_attention_heads ({})", layer.kv_heads, heads));
  }
}

void read_head_dim(const JsonObject& json, const std::string& key, LayerConfig& layer) {
  layer.head_dim = json.integer(key, 2, kMaxConfigHeadDim, layer.head_dim);
  if (layer.head_dim % 2 != 0 || layer.head_dim == 0 || layer.head_dim > kMaxConfigHeadDim) {
    json.reject(key, fmt::format("must be even and from 2 to {}, but comes to {}",
                                 kMaxConfigHeadDim, layer.head_dim));
  }
}

DecoderConfig::DecoderConfig(const JsonObject& json, const DecoderDefaults& defaults) {
  head = kHead;
  embedded = kEmbedding;
  hidden = json.integer("hidden_size", 1, kMaxConfigWidth, defaults.hidden);
  vocab = json.integer("vocab_size", 1, kMaxConfigVocab, defaults.vocab);
  heads = json.integer("num_attention_heads", 1, kMaxConfigHeads, defaults.heads);

  const bool ungrouped = defaults.kv_heads == 0 || json.is_null("num_key_value_heads");
  LayerConfig layer{
      .kv_heads = ungrouped ? heads : defaults.kv_heads,
      .head_dim = defaults.head_dim > 0 ? defaults.head_dim : hidden / heads,
      .intermediate = json.integer("intermediate_size", 1, kMaxConfigWidth, defaults.intermediate)};
  read_kv_heads(json, "num_key_value_heads", layer);
  read_head_dim(json, "head_dim", layer);
  layers.assign(json.integer("num_hidden_layers", 1, kMaxConfigLayers, defaults.layers), layer);

  norm_eps = json.number("rms_norm_eps", defaults.norm_eps);
  if (norm_eps < 0 || norm_eps > 1) json.reject("rms_norm_eps", "must be from 0 to 1");
  if (defaults.activation_key != nullptr)
    activation = read_activation(json, defaults.activation_key, defaults.activation);
  tied_embeddings = json.flag("tie_word_embeddings", defaults.tied_embeddings);
  // As in PyTorch, a negative one counts from the end.
  const std::vector<int64_t> pads = json.integers("pad_token_id", INT32_MIN, INT64_MAX);
  if (pads.empty() && !json.is_null("pad_token_id")) padding_id = defaults.padding_id;
  if (pads.size() == 1 && pads[0] >= -vocab && pads[0] < vocab)
    padding_id = (pads[0] + vocab) % vocab;
  if (!json.flag("is_causal", true)) attention.bidirectional_key = "is_causal";
}

void require_causal(const ModelConfig& decoder, const JsonObject& json) {
  const std::string& key = dynamic_cast<const DecoderConfig&>(decoder).attention.bidirectional_key;
  if (!key.empty())
    json.reject(key, "only causal models are supported, outside a folder of sentence-transformers");
}

void DecoderConfig::read_attention_bias(const JsonObject& json, bool fallback) {
  attention.qkv_bias = attention.output_bias = json.flag("attention_bias", fallback);
}

int64_t read_window(const JsonObject& json, int64_t fallback) {
  if (json.is_null("sliding_window")) return 0;
  return json.integer("sliding_window", 1, std::numeric_limits<int32_t>::max(), fallback);
}

std::vector<int64_t> DecoderConfig::layers_of_type(
    const JsonObject& json, const std::string& type,
    const std::function<bool(int64_t layer)>& by_default) const {
  const std::map<std::string, bool> is_of_type = {
      {"full_attention", false}, {"attention", false}, {type, true}};
  const std::string key = "layer_types";
  const std::vector<std::string> types = json.texts(key);
  if (json.has(key) && types.size() != layers.size()) {
    json.reject(key, fmt::format("has {} entries, but num_hidden_layers is {}", types.size(),
                                 layers.size()));
  }
  std::vector<int64_t> found;
  for (int64_t i = 0; i < std::ssize(layers); ++i) {
    if (types.empty() ? by_default(i) : json.choice(key, types[i], "layer type", is_of_type))
      found.push_back(i);
  }
  return found;
}

void DecoderConfig::read_layer_types(const JsonObject& json, int64_t window,
                                     const std::function<bool(int64_t layer)>& slides) {
  for (const int64_t i : layers_of_type(json, "sliding_attention", slides)) {
    if (window == 0)
      json.reject("sliding_window", fmt::format("is null or off, but layer {} slides", i));
    layers[i].window = window;
  }
}

void DecoderConfig::read_sparse_layers(const JsonObject& json) {
  experts.in_layers = ExpertsConfig::InLayers::some;
  const int64_t step = json.integer("decoder_sparse_step", 1, kMaxConfigLayers, 1);
  const auto dense =
      json.has("mlp_only_layers") ? json.sizes("mlp_only_layers") : std::vector<int64_t>{};
  for (int64_t i = 0; i < std::ssize(layers); ++i)
    layers[i].experts = (i + 1) % step == 0 && std::ranges::count(dense, i) == 0;
}

void DecoderConfig::read_expert_counts(const JsonObject& json, const std::string& top_k_key,
                                       std::optional<int64_t> count, std::optional<int64_t> top_k) {
  const std::string key = json.has("num_local_experts") ? "num_local_experts" : "num_experts";
  experts.count = json.integer(key, 1, kMaxConfigExperts, count);
  if (json.integer("num_experts", 1, kMaxConfigExperts, experts.count) != experts.count)
    json.reject("num_experts", "differs from num_local_experts");
  experts.top_k = json.integer(top_k_key, 1, kMaxConfigExperts, top_k);
  if (experts.top_k > experts.count) {
    json.reject(top_k_key,
                fmt::format("{} is more than the {} experts", experts.top_k, experts.count));
  }
}

}  // namespace plumbline
