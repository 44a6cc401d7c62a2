#include "harness/models/gemma4_assistant/gemma4_assistant.h"

#include <fmt/format.h>

#include <algorithm>

namespace plumbline {
namespace {

std::string layer_type(const LayerConfig& layer) {
  return layer.window > 0 ? "sliding_attention" : "full_attention";
}

std::string cache_geometry(const LayerConfig& layer) {
  return fmt::format("{} KV heads of {}{}", layer.kv_heads, layer.head_dim,
                     layer.window > 0 ? fmt::format(" and a window of {}", layer.window) : "");
}

JsonObject assistant_text_config(const JsonObject& json, Gemma4::Kind kind) {
  if (!json.has("text_config")) json.reject("text_config", "missing");
  JsonObject text = json.object("text_config");
  if (kind == Gemma4::Kind::plain &&
      text.integer("hidden_size_per_layer_input", 0, kMaxConfigWidth, 256) != 0)
    text.reject("hidden_size_per_layer_input", "must be 0 in an assistant");
  for (const char* key : {"enable_moe_block", "use_double_wide_mlp"}) {
    if (text.flag(key, false)) text.reject(key, "must be false in an assistant");
  }
  return text;
}

}  // namespace

Gemma4Assistant::Gemma4Assistant(const JsonObject& json, Kind kind)
    : Gemma4(assistant_text_config(json, kind), kind) {
  const JsonObject text = json.object("text_config");
  const int64_t count = std::ssize(layers);
  if (text.integer("num_kv_shared_layers", 0, count, 0) % count != 0)
    text.reject("num_kv_shared_layers", "must be all of an assistant's layers");
  // Until it has a target, the first layer of each type stands for the target's.
  for (LayerConfig& layer : layers) {
    const auto first = std::ranges::find(layers, layer.window, &LayerConfig::window);
    layer.kv_layer = first - layers.begin();
    if (cache_geometry(layer) != cache_geometry(*first))
      text.reject("per_layer_config", "an assistant's layers of one type must have the same heads");
  }
  logit_softcap = 0;
  tied_embeddings = json.flag("tie_word_embeddings", true);

  target_hidden =
      json.integer("backbone_hidden_size", 1, kMaxConfigWidth, kind == Kind::unified ? 3840 : 1536);
  if (!json.flag("use_ordered_embeddings", false)) return;
  clusters = json.integer("num_centroids", 1, vocab, 2048);
  best_clusters = json.integer("centroid_intermediate_top_k", 1, clusters, 32);
  if (vocab % clusters != 0) json.reject("num_centroids", "must divide vocab_size");
  if (best_clusters > clusters)
    json.reject("centroid_intermediate_top_k", "is 32 if missing, more than num_centroids");
}

Gemma4Assistant Gemma4Assistant::attached_to(const ModelConfig& target) const {
  const auto refuse = [](const std::string& cause) {
    return InputError("the assistant was not made for this model: " + cause);
  };
  if (target.family != "gemma4") throw refuse("it drafts for Gemma 4 only");
  if (target_hidden != target.hidden) {
    throw refuse(fmt::format("its backbone_hidden_size is {}, the model's hidden_size {}",
                             target_hidden, target.hidden));
  }
  const std::vector<LayerConfig>& theirs = static_cast<const Gemma4&>(target).layers;
  Gemma4Assistant attached = *this;
  for (LayerConfig& layer : attached.layers) {
    const auto owner = std::find_if(theirs.rbegin(), theirs.rend(), [&](const LayerConfig& other) {
      return !other.kv_layer && layer_type(other) == layer_type(layer);
    });
    if (owner == theirs.rend()) throw refuse("the model has no " + layer_type(layer));
    if (cache_geometry(*owner) != cache_geometry(layer)) {
      throw refuse(fmt::format("its {} has {}, the model's {}", layer_type(layer),
                               cache_geometry(layer), cache_geometry(*owner)));
    }
    layer.kv_layer = theirs.rend() - owner - 1;
  }
  return attached;
}

Graph Gemma4Assistant::graph() const {
  // transformers' mask admits the keys up to `window` away from the newest, which is one more.
  Gemma4 widened = *this;
  for (LayerConfig& layer : widened.layers) layer.window += layer.window > 0 ? 1 : 0;
  Modules modules(widened);
  ValueId x =
      modules.linear("pre_projection", modules.input(kGivenEmbeddings, 2 * target_hidden), hidden);
  for (int index = 0; index < std::ssize(layers); ++index) {
    const LayerConfig& layer = layers[index];
    const auto shared = [&](const char* part) {
      const std::string name = fmt::format("shared_kv.{}.{}", layer_type(layer), part);
      if (const auto known = modules.graph().find(name)) return *known;
      return modules.graph().add({name, ValueKind::cache_state, {layer.kv_heads * layer.head_dim}});
    };
    const ValueId keys = shared("k");
    modules.offer_kv(layer.kv_layer.value_or(index), keys, shared("v"));
    x = modules.decoder_layer(index, x);
  }
  x = modules.rms_norm(kLastNorm, x);
  modules.linear(kAssistantHidden, x, target_hidden);
  if (clusters > 0) {
    modules.linear(kClusterScores, x, clusters);
    modules.head_weight();
  } else {
    modules.lm_head(x);
  }
  return std::move(modules.graph());
}

void Gemma4Assistant::read_tables(const StoredWeights& files) {
  if (clusters > 0) token_ordering = files.indices("masked_embedding.token_ordering", vocab, vocab);
}

TensorView Gemma4Assistant::head_weight(const Checkpoint& checkpoint) const {
  return checkpoint.weights({.name = (tied_embeddings ? kEmbedding : kHead) + ".weight"});
}

Family gemma4_assistant_family() {
  return {.name = "gemma4_assistant",
          .architectures = {{"Gemma4AssistantForCausalLM", "gemma4_assistant",
                             read_as<Gemma4Assistant, Gemma4::Kind::plain>},
                            {"Gemma4UnifiedAssistantForCausalLM", "gemma4_unified_assistant",
                             read_as<Gemma4Assistant, Gemma4::Kind::unified>}},
          .has_decoder_layer = false,
          .causes = {{"token_ordering_ignored", "The clusters taken to hold consecutive tokens"}}};
}

}  // namespace plumbline
