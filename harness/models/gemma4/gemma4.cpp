// Gemma 4: full layers with heads of their own size, layers that share a KV cache, an embedding for
// each layer, experts beside the dense MLP, and a scalar on each layer's output.

#include "harness/models/gemma4/gemma4.h"

#include <fmt/format.h>

#include <charconv>
#include <cmath>

namespace plumbline {
namespace {

constexpr const char* kPerLayerInputs = "model.per_layer_inputs";

// per_layer_config replaces the older global_head_dim and num_global_key_value_heads.
void read_gemma4_heads(const JsonObject& json, Gemma4& config) {
  const bool k_is_v = json.flag("attention_k_eq_v", false);
  const bool older = !json.has("per_layer_config") && !json.is_null("per_layer_config");
  for (LayerConfig& layer : config.layers) {
    if (layer.window > 0) continue;
    layer.k_is_v = k_is_v;
    if (!older) continue;
    layer.head_dim = 512;
    read_head_dim(json, "global_head_dim", layer);
    if (k_is_v) config.read_kv_heads(json, "num_global_key_value_heads", layer);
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
    config.read_kv_heads(own, "num_key_value_heads", config.layers[index]);
  }
}

void read_gemma4_rope(const JsonObject& json, Gemma4& config) {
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

template <Gemma4::Kind kKind>
std::unique_ptr<ModelConfig> read_gemma4(const JsonObject& json) {
  auto config = std::make_unique<Gemma4>(json, kKind);
  read_gemma4_sharing(json, *config);
  return config;
}

ScaleParams inverse_root(int64_t size) {
  return {.factor = static_cast<float>(1 / std::sqrt(size))};
}

ValueId add_per_layer_input(Modules& modules, const std::string& path, ValueId h,
                            const Gemma4& config) {
  const int64_t width = config.per_layer_input;
  const Binding own{.operand = "up",
                    .value = modules.graph().find(kPerLayerInputs).value(),
                    .first_column = modules.layer_index() * width,
                    .columns = width};
  const ValueId gate = modules.linear(path + ".per_layer_input_gate", h, width);
  const ValueId gated = modules.append(
      {GatedActivationParams{.activation = config.activation}, {{"gate", gate}, own}},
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
  const ValueId logits = modules.router_logits(path, scaled);
  const ValueId x = modules.rms_norm(path + ".pre_feedforward_layernorm_2", h);
  const ValueId mixed = modules.experts(path, x, logits, path + ".router.per_expert_scale");
  return modules.rms_norm(path + ".post_feedforward_layernorm_2", mixed);
}

}  // namespace

void read_gemma4_sharing(const JsonObject& json, Gemma4& config) {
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

Gemma4::Gemma4(const JsonObject& json, Kind kind) : Gemma(json, 30, 262144) {
  const bool unified = kind == Kind::unified;
  if (json.text("use_bidirectional_attention", "vision") != "vision")
    json.reject("use_bidirectional_attention", "only causal models are supported");
  read_attention_bias(json, false);
  attention.qk_norm = attention.v_norm = true;
  attention.scale = 1;
  logit_softcap = read_softcap(json, "final_logit_softcapping", 0);
  if (!unified)
    per_layer_input = json.integer("hidden_size_per_layer_input", 0, kMaxConfigWidth, 256);
  if (per_layer_input > 0) {
    per_layer_vocab = json.integer("vocab_size_per_layer_input", 1, kMaxConfigVocab, 262144);
    if (per_layer_vocab < vocab)
      json.reject("vocab_size_per_layer_input", "must not be less than vocab_size");
  }

  read_layer_types(json, read_window(json, unified ? 1024 : 512),
                   [](int64_t i) { return (i + 1) % 6 != 0; });
  layers.back().window = 0;  // as transformers forces it
  read_gemma4_heads(json, *this);
  read_gemma4_rope(json, *this);

  experts = {.in_layers = ExpertsConfig::InLayers::some, .router = "router.proj"};
  if (!unified && json.flag("enable_moe_block", false)) {
    read_expert_counts(json, "top_k_experts", {}, {});
    experts.intermediate = json.integer("moe_intermediate_size", 1, kMaxConfigWidth);
    for (LayerConfig& layer : layers) layer.experts = true;
  }
}

// One block of columns for each layer: a second embedding, plus a projection of the first.
void Gemma4::prepare(Modules& modules, ValueId embedded) const {
  if (per_layer_input == 0) return;
  const int64_t width = std::ssize(layers) * per_layer_input;
  const ValueId own = modules.embedding("model.embed_tokens_per_layer", per_layer_vocab, width,
                                        std::sqrt(per_layer_input));
  ValueId projected = modules.linear("model.per_layer_model_projection", embedded, width);
  projected = modules.scale("model.per_layer_projection_scaled", projected, inverse_root(hidden));
  projected = modules.rms_norm("model.per_layer_projection_norm", projected, std::ssize(layers));
  modules.scale(kPerLayerInputs, modules.inner_add("model.per_layer_sum", projected, own),
                inverse_root(2));
}

ValueId Gemma4::layer(Modules& modules, const std::string& path, ValueId x) const {
  ValueId h = sandwiched_attention(modules, path, x);
  ValueId mixed = normed_mlp(modules, path, h);
  if (modules.layer().experts) {
    const ValueId dense = modules.rms_norm(path + ".post_feedforward_layernorm_1", mixed);
    mixed = modules.inner_add(path + ".feedforward_sum", dense, gemma4_experts(modules, path, h));
  }
  h = modules.inner_add(path + ".feedforward_residual", h,
                        modules.rms_norm(path + ".post_feedforward_layernorm", mixed));
  if (modules.graph().find(kPerLayerInputs)) h = add_per_layer_input(modules, path, h, *this);
  return modules.scale(path, h, {}, modules.weight(path + ".layer_scalar", {1}));
}

Family gemma4_family() {
  const auto plain = read_gemma4<Gemma4::Kind::plain>;
  const auto unified = read_gemma4<Gemma4::Kind::unified>;
  return {
      .name = "gemma4",
      .architectures = {{"Gemma4ForCausalLM", "gemma4_text", plain},
                        {"Gemma4ForConditionalGeneration", "gemma4", plain, true},
                        {"Gemma4UnifiedForCausalLM", "gemma4_unified_text", unified},
                        {"Gemma4UnifiedForConditionalGeneration", "gemma4_unified", unified, true}},
      .tensor_order =
          "model.embed_tokens model.embed_tokens_per_layer.unscaled model.embed_tokens_per_layer "
          "model.per_layer_model_projection model.per_layer_projection_scaled "
          "model.per_layer_projection_norm model.per_layer_sum model.per_layer_inputs "
          "#.mlp #.post_feedforward_layernorm_1 #.router.norm #.router.scaled #.router_logits "
          "#.pre_feedforward_layernorm_2 #.router_choices #.router_weights #.experts "
          "#.post_feedforward_layernorm_2 #.feedforward_sum #.post_feedforward_layernorm "
          "#.feedforward_residual #.per_layer_input_gate #.per_layer_gated #.per_layer_projection "
          "#.post_per_layer_input_norm #.per_layer_residual",
      .in_gguf = {{"gemma4", read_gemma4_gguf}}};
}

}  // namespace plumbline
