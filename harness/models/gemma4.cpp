// Gemma 4: full layers with heads of their own size, layers that share a KV cache, an embedding for
// each layer, experts beside the dense MLP, and a scalar on each layer's output.

#include <fmt/format.h>

#include <charconv>
#include <cmath>

#include "harness/models/config_keys.h"
#include "harness/models/experts.h"
#include "harness/models/layers.h"

namespace plumbline {
namespace {

constexpr const char* kPerLayerInputs = "model.per_layer_inputs";

// per_layer_config replaces the older global_head_dim and num_global_key_value_heads.
void read_gemma4_heads(const JsonObject& json, ModelConfig& config) {
  const bool k_is_v = json.flag("attention_k_eq_v", false);
  const bool older = !json.has("per_layer_config") && !json.is_null("per_layer_config");
  for (LayerConfig& layer : config.layers) {
    if (layer.window > 0) continue;
    layer.k_is_v = k_is_v;
    if (!older) continue;
    layer.head_dim = 512;
    read_head_dim(json, "global_head_dim", layer);
    if (k_is_v) read_kv_heads(json, "num_global_key_value_heads", config.heads, layer);
  }
  const JsonObject by_layer = json.object("per_layer_config");
  for (const std::string& key : by_layer.keys()) {
    size_t index = config.layers.size();
    const char* end = key.data() + key.size();
    if (std::from_chars(key.data(), end, index).ptr != end || index >= config.layers.size())
      by_layer.reject(key, "is not the number of a layer");
    const JsonObject own = by_layer.object(key);
    for (const std::string& changed : own.keys()) {
      if (changed != "head_dim" && changed != "num_key_value_heads")
        own.reject(changed, "only head_dim and num_key_value_heads may differ by layer");
    }
    read_head_dim(own, "head_dim", config.layers[index]);
    read_kv_heads(own, "num_key_value_heads", config.heads, config.layers[index]);
  }
}

void read_gemma4_rope(const JsonObject& json, ModelConfig& config) {
  const RopeSettings full{
      .theta = 1e6, .scaling = RopeScaling::proportional, .rotated_share = 0.25};
  for (LayerConfig& layer : config.layers) {
    if (json.has("rope_parameters")) {
      const JsonObject own = json.object("rope_parameters")
                                 .object(layer.window > 0 ? "sliding_attention" : "full_attention");
      layer.rope = read_rope_parameters(own, json, own.number("rope_theta"), 131072);
    } else if (layer.window == 0) {
      layer.rope = full;
    }
  }
}

// Each of the last layers reads the cache of the last layer of its type that has one.
void read_gemma4_sharing(const JsonObject& json, ModelConfig& config) {
  const std::string key = "num_kv_shared_layers";
  const int64_t count = std::ssize(config.layers);
  const int64_t first_shared = count - json.integer(key, 0, count, 0);
  std::map<bool, int> owners;
  for (int i = 0; i < count; ++i) {
    LayerConfig& layer = config.layers[i];
    const bool slides = layer.window > 0;
    if (i < first_shared) {
      owners[slides] = i;
      continue;
    }
    if (!owners.contains(slides))
      json.reject(key, fmt::format("leaves no layer of its type for layer {} to share with", i));
    const LayerConfig& owner = config.layers[layer.kv_layer.emplace(owners[slides])];
    if (owner.head_dim != layer.head_dim || owner.kv_heads != layer.kv_heads)
      json.reject(key,
                  fmt::format("layer {} would share a cache of another shape than its own", i));
    if (json.flag("use_double_wide_mlp", false)) layer.intermediate *= 2;
  }
}

template <Gemma4Kind kKind>
ModelConfig read_gemma4(const JsonObject& json) {
  ModelConfig config = read_gemma4_unshared(json, kKind);
  read_gemma4_sharing(json, config);
  return config;
}

ScaleParams inverse_root(int64_t size) {
  return {.factor = static_cast<float>(1 / std::sqrt(size))};
}

// One block of columns for each layer: a second embedding, plus a projection of the first.
void embed_per_layer(Modules& modules, ValueId embedded) {
  const ModelConfig& config = modules.config();
  if (config.per_layer_input == 0) return;
  const int64_t layers = std::ssize(config.layers);
  const int64_t width = layers * config.per_layer_input;
  const ValueId own = modules.embedding("model.embed_tokens_per_layer", config.per_layer_vocab,
                                        width, std::sqrt(config.per_layer_input));
  ValueId projected = modules.linear("model.per_layer_model_projection", embedded, width);
  projected =
      modules.scale("model.per_layer_projection_scaled", projected, inverse_root(config.hidden));
  projected = modules.rms_norm("model.per_layer_projection_norm", projected, layers);
  modules.scale(kPerLayerInputs, modules.inner_add("model.per_layer_sum", projected, own),
                inverse_root(2));
}

ValueId add_per_layer_input(Modules& modules, const std::string& path, ValueId h) {
  const int64_t width = modules.config().per_layer_input;
  const Binding own{.operand = "up",
                    .value = modules.graph().find(kPerLayerInputs).value(),
                    .first_column = modules.layer_index() * width,
                    .columns = width};
  const ValueId gate = modules.linear(path + ".per_layer_input_gate", h, width);
  const ValueId gated = modules.append(
      {GatedActivationParams{.activation = modules.config().activation}, {{"gate", gate}, own}},
      path + ".per_layer_gated", width);
  const ValueId projected =
      modules.linear(path + ".per_layer_projection", gated, modules.features(h));
  return modules.inner_add(path + ".per_layer_residual", h,
                           modules.rms_norm(path + ".post_per_layer_input_norm", projected));
}

ValueId gemma4_experts(Modules& modules, const std::string& path, ValueId h) {
  const int64_t hidden = modules.features(h);
  const ValueId normed = modules.weightless_norm(path + ".router.norm", h);
  const ValueId scaled = modules.scale(path + ".router.scaled", normed, inverse_root(hidden),
                                       modules.weight(path + ".router.scale", {hidden}));
  const ValueId logits = router_logits(modules, path, "router.proj", scaled);
  const ValueId x = modules.rms_norm(path + ".pre_feedforward_layernorm_2", h);
  const ValueId mixed =
      mixture_of_experts(modules, path, x, logits, path + ".router.per_expert_scale");
  return modules.rms_norm(path + ".post_feedforward_layernorm_2", mixed);
}

ValueId gemma4_layer(Modules& modules, const std::string& path, ValueId x) {
  ValueId h = sandwiched_attention(modules, path, x);
  ValueId mixed = normed_mlp(modules, path, h);
  if (modules.layer().experts) {
    const ValueId dense = modules.rms_norm(path + ".post_feedforward_layernorm_1", mixed);
    mixed = modules.inner_add(path + ".feedforward_sum", dense, gemma4_experts(modules, path, h));
  }
  h = modules.inner_add(path + ".feedforward_residual", h,
                        modules.rms_norm(path + ".post_feedforward_layernorm", mixed));
  if (modules.config().per_layer_input > 0) h = add_per_layer_input(modules, path, h);
  return modules.scale(path, h, {}, modules.weight(path + ".layer_scalar", {1}));
}

}  // namespace

ModelConfig read_gemma4_unshared(const JsonObject& json, Gemma4Kind kind) {
  const bool unified = kind == Gemma4Kind::unified;
  ModelConfig config = read_decoder(json, {.layers = 30,
                                           .hidden = 2304,
                                           .intermediate = 9216,
                                           .heads = 8,
                                           .kv_heads = 4,
                                           .head_dim = 256,
                                           .vocab = 262144,
                                           .tied_embeddings = true,
                                           .activation_key = "hidden_activation",
                                           .activation = "gelu_pytorch_tanh"});
  if (json.text("use_bidirectional_attention", "vision") != "vision")
    json.reject("use_bidirectional_attention", "only causal models are supported");
  read_attention_bias(json, false, config);
  config.scaled_embeddings = config.qk_norm = config.v_norm = true;
  config.attention_scale = 1;
  config.logit_softcap = read_softcap(json, "final_logit_softcapping", 0);
  if (!unified)
    config.per_layer_input = json.integer("hidden_size_per_layer_input", 0, kMaxConfigWidth, 256);
  if (config.per_layer_input > 0) {
    config.per_layer_vocab = json.integer("vocab_size_per_layer_input", 1, kMaxConfigVocab, 262144);
    if (config.per_layer_vocab < config.vocab)
      json.reject("vocab_size_per_layer_input", "must not be less than vocab_size");
  }

  read_layer_types(
      json, read_window(json, unified ? 1024 : 512), [](int64_t i) { return (i + 1) % 6 != 0; },
      config);
  config.layers.back().window = 0;  // as transformers forces it
  read_gemma4_heads(json, config);
  read_gemma4_rope(json, config);

  if (!unified && json.flag("enable_moe_block", false)) {
    read_expert_counts(json, "top_k_experts", {}, {}, config.experts);
    config.experts.intermediate = json.integer("moe_intermediate_size", 1, kMaxConfigWidth);
    for (LayerConfig& layer : config.layers) layer.experts = true;
  }
  return config;
}

Family gemma4_family() {
  return {"gemma4", read_gemma4<Gemma4Kind::plain>, gemma4_layer, embed_per_layer};
}

Family gemma4_unified_family() {
  return {"gemma4", read_gemma4<Gemma4Kind::unified>, gemma4_layer, embed_per_layer};
}

}  // namespace plumbline
