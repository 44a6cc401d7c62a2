// gpt-oss: attention sinks, a window on every other layer, YaRN, and clamped experts.

#include "harness/models/config_keys.h"
#include "harness/models/layers.h"

namespace plumbline {
namespace {

ModelConfig read_gpt_oss(const JsonObject& json) {
  ModelConfig config = read_decoder(json, {.layers = 36,
                                           .hidden = 2880,
                                           .intermediate = 2880,
                                           .heads = 64,
                                           .kv_heads = 8,
                                           .head_dim = 64,
                                           .vocab = 201088,
                                           .norm_eps = 1e-5,
                                           .activation_key = nullptr});
  read_rope(json, 150000, 131072, config);
  read_attention_bias(json, true, config);
  config.sinks = true;
  read_layer_types(
      json, read_window(json, 128), [](int64_t i) { return i % 2 == 0; }, config);

  read_expert_counts(json, "num_experts_per_tok", 128, 4, config.experts);
  config.experts.intermediate = config.layers[0].intermediate;
  config.experts.clamped = true;
  config.experts.clamp_limit = positive_number(json, "swiglu_limit", 7);
  config.experts.clamp_alpha = positive_number(json, "swiglu_alpha", 1.702);

  const bool rope_unset =
      !json.has("rope_parameters") && json.object("rope_scaling").keys().empty();
  for (LayerConfig& layer : config.layers) {
    layer.experts = true;
    if (rope_unset) {
      layer.rope = {.theta = layer.rope.theta,
                    .scaling = RopeScaling::yarn,
                    .factor = 32,
                    .original_length = 4096,
                    .truncate = false};
    }
  }
  return config;
}

ValueId gpt_oss_layer(Modules& modules, const std::string& path, ValueId x) {
  return pre_norm_layer(modules, path, x, [](Modules& inner, const std::string& mlp, ValueId h) {
    return routed_mlp(inner, mlp, "router", h, true);
  });
}

}  // namespace

Family gpt_oss_family() { return {"gpt_oss", read_gpt_oss, gpt_oss_layer}; }

}  // namespace plumbline
