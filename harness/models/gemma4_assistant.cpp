#include "harness/models/gemma4_assistant.h"

#include <fmt/format.h>

#include <algorithm>
#include <cmath>
#include <numeric>
#include <tuple>

#include "harness/models/config_keys.h"
#include "harness/models/layers.h"

namespace plumbline {
namespace {

std::string layer_type(const LayerConfig& layer) {
  return layer.window > 0 ? "sliding_attention" : "full_attention";
}

std::string cache_geometry(const LayerConfig& layer) {
  return fmt::format("{} KV heads of {}{}", layer.kv_heads, layer.head_dim,
                     layer.window > 0 ? fmt::format(" and a window of {}", layer.window) : "");
}

std::string head_weight_name(const ModelConfig& config) {
  return config.tied_embeddings ? "model.embed_tokens.weight" : "lm_head.weight";
}

template <Gemma4Kind kKind>
ModelConfig read_gemma4_assistant(const JsonObject& json) {
  if (!json.has("text_config")) json.reject("text_config", "missing");
  const JsonObject text = json.object("text_config");
  const bool unified = kKind == Gemma4Kind::unified;
  if (!unified && text.integer("hidden_size_per_layer_input", 0, kMaxConfigWidth, 256) != 0)
    text.reject("hidden_size_per_layer_input", "must be 0 in an assistant");
  for (const char* key : {"enable_moe_block", "use_double_wide_mlp"}) {
    if (text.flag(key, false)) text.reject(key, "must be false in an assistant");
  }
  ModelConfig config = read_gemma4_unshared(text, kKind);
  const int64_t layers = std::ssize(config.layers);
  if (text.integer("num_kv_shared_layers", 0, layers, 0) % layers != 0)
    text.reject("num_kv_shared_layers", "must be all of an assistant's layers");
  // Until it has a target, the first layer of each type stands for the target's.
  for (LayerConfig& layer : config.layers) {
    const auto first = std::ranges::find(config.layers, layer.window, &LayerConfig::window);
    layer.kv_layer = first - config.layers.begin();
    if (cache_geometry(layer) != cache_geometry(*first))
      text.reject("per_layer_config", "an assistant's layers of one type must have the same heads");
  }
  config.logit_softcap = 0;
  config.tied_embeddings = json.flag("tie_word_embeddings", true);

  AssistantConfig& own = config.assistant;
  own.target_hidden =
      json.integer("backbone_hidden_size", 1, kMaxConfigWidth, unified ? 3840 : 1536);
  if (!json.flag("use_ordered_embeddings", false)) return config;
  own.clusters = json.integer("num_centroids", 1, config.vocab, 2048);
  own.best_clusters = json.integer("centroid_intermediate_top_k", 1, own.clusters, 32);
  if (config.vocab % own.clusters != 0) json.reject("num_centroids", "must divide vocab_size");
  if (own.best_clusters > own.clusters)
    json.reject("centroid_intermediate_top_k", "is 32 if missing, more than num_centroids");
  return config;
}

}  // namespace

ModelConfig attached_to(ModelConfig assistant, const ModelConfig& target) {
  const auto refuse = [](const std::string& cause) {
    return InputError("the assistant was not made for this model: " + cause);
  };
  if (target.family != gemma4_family().name) throw refuse("it drafts for Gemma 4 only");
  if (assistant.assistant.target_hidden != target.hidden) {
    throw refuse(fmt::format("its backbone_hidden_size is {}, the model's hidden_size {}",
                             assistant.assistant.target_hidden, target.hidden));
  }
  for (LayerConfig& layer : assistant.layers) {
    const auto owner =
        std::find_if(target.layers.rbegin(), target.layers.rend(), [&](const LayerConfig& other) {
          return !other.kv_layer && layer_type(other) == layer_type(layer);
        });
    if (owner == target.layers.rend()) throw refuse("the model has no " + layer_type(layer));
    if (cache_geometry(*owner) != cache_geometry(layer)) {
      throw refuse(fmt::format("its {} has {}, the model's {}", layer_type(layer),
                               cache_geometry(layer), cache_geometry(*owner)));
    }
    layer.kv_layer = target.layers.rend() - owner - 1;
  }
  return assistant;
}

Graph assistant_graph(const ModelConfig& config) {
  // transformers' mask admits the keys up to `window` away from the newest, which is one more.
  ModelConfig widened = config;
  for (LayerConfig& layer : widened.layers) layer.window += layer.window > 0 ? 1 : 0;
  Modules modules(widened);
  const AssistantConfig& own = config.assistant;
  ValueId x = modules.linear("pre_projection",
                             modules.input(kAssistantInput, 2 * own.target_hidden), config.hidden);
  for (int index = 0; index < std::ssize(config.layers); ++index) {
    const LayerConfig& layer = config.layers[index];
    const auto shared = [&](const char* part) {
      const std::string name = fmt::format("shared_kv.{}.{}", layer_type(layer), part);
      if (const auto known = modules.graph().find(name)) return *known;
      return modules.graph().add({name, ValueKind::cache_state, {layer.kv_heads * layer.head_dim}});
    };
    const ValueId keys = shared("k");
    modules.offer_kv(layer.kv_layer.value_or(index), keys, shared("v"));
    modules.enter_layer(index);
    x = gemma4_family().layer(modules, fmt::format("model.layers.{}", index), x);
  }
  modules.enter_layer(kNoLayer);
  x = modules.rms_norm("model.norm", x);
  modules.linear(kAssistantHidden, x, own.target_hidden);
  if (own.clusters > 0) {
    modules.linear(kClusterScores, x, own.clusters);
    modules.weight(head_weight_name(config), {config.vocab, config.hidden});
  } else {
    modules.lm_head(x, "model.embed_tokens");
  }
  return std::move(modules.graph());
}

std::vector<int32_t> read_token_ordering(const StoredWeights& files, const ModelConfig& config) {
  if (config.assistant.clusters == 0) return {};
  return files.indices("masked_embedding.token_ordering", config.vocab, config.vocab);
}

TensorView head_weight(const Checkpoint& assistant) {
  return assistant.weights(
      *std::ranges::find(assistant.graph.values, head_weight_name(assistant.config), &Value::name));
}

std::vector<int32_t> tokens_of_best_clusters(const AssistantConfig& config,
                                             std::span<const int32_t> ordering,
                                             std::span<const double> scores,
                                             std::span<const double> tie_breaks) {
  const auto number = [](double x) { return std::isnan(x) ? -HUGE_VAL : x; };
  std::vector<int64_t> clusters(config.clusters);
  std::iota(clusters.begin(), clusters.end(), 0);
  std::ranges::partial_sort(
      clusters, clusters.begin() + config.best_clusters, std::greater{}, [&](int64_t cluster) {
        return std::tuple(number(scores[cluster]),
                          tie_breaks.empty() ? 0 : number(tie_breaks[cluster]), -cluster);
      });
  const int64_t size = std::ssize(ordering) / config.clusters;
  std::vector<int32_t> tokens;
  for (const int64_t cluster : std::span(clusters).first(config.best_clusters))
    std::ranges::copy(ordering.subspan(cluster * size, size), std::back_inserter(tokens));
  return tokens;
}

Family gemma4_assistant_family() {
  return {"gemma4_assistant", read_gemma4_assistant<Gemma4Kind::plain>, gemma4_family().layer};
}

Family gemma4_unified_assistant_family() {
  return {"gemma4_assistant", read_gemma4_assistant<Gemma4Kind::unified>, gemma4_family().layer};
}

}  // namespace plumbline
