// Gemma 2 and 3: (1 + w) norms before and after each block, scaled embeddings and windows. Gemma 2
// soft-caps its scores; Gemma 3 normalises Q and K, and has a RoPE for each type of layer.

#include <cmath>

#include "harness/models/config_keys.h"
#include "harness/models/layers.h"

namespace plumbline {
namespace {

ModelConfig read_gemma(const JsonObject& json, int64_t default_vocab, int64_t full_every) {
  ModelConfig config = read_decoder(json, {.layers = 26,
                                           .hidden = 2304,
                                           .intermediate = 9216,
                                           .heads = 8,
                                           .kv_heads = 4,
                                           .head_dim = 256,
                                           .vocab = default_vocab,
                                           .tied_embeddings = true,
                                           .activation_key = "hidden_activation",
                                           .activation = "gelu_pytorch_tanh"});
  if (json.flag("use_bidirectional_attention", false))
    json.reject("use_bidirectional_attention", "only causal models are supported");
  read_attention_bias(json, false, config);
  config.norm_offset = 1;
  config.scaled_embeddings = true;
  config.attention_scale = 1 / std::sqrt(positive_number(json, "query_pre_attn_scalar", 256));
  read_layer_types(
      json, read_window(json, 4096), [=](int64_t i) { return (i + 1) % full_every != 0; }, config);
  return config;
}

ModelConfig read_gemma2(const JsonObject& json) {
  ModelConfig config = read_gemma(json, 256000, 2);
  read_rope(json, 10000, 8192, config);
  config.attention_softcap = read_softcap(json, "attn_logit_softcapping", 50);
  config.logit_softcap = read_softcap(json, "final_logit_softcapping", 30);
  return config;
}

// transformers reads attn_logit_softcapping here too, but never applies it.
ModelConfig read_gemma3(const JsonObject& json) {
  ModelConfig config =
      read_gemma(json, 262208, json.integer("sliding_window_pattern", 1, kMaxConfigLayers, 6));
  config.qk_norm = true;
  config.logit_softcap = read_softcap(json, "final_logit_softcapping", 0);

  // The older rope_theta and rope_scaling are those of the full layers.
  const JsonObject by_type = json.object("rope_parameters");
  const JsonObject full = by_type.object("full_attention");
  const JsonObject scaling = json.object("rope_scaling");
  if (scaling.has("type") && !scaling.has("rope_type"))
    scaling.reject("type", "transformers ignores this spelling for Gemma 3; write rope_type");
  const RopeSettings full_rope =
      read_rope_parameters(scaling.keys().empty() ? full : scaling, json,
                           full.number("rope_theta", json.number("rope_theta", 1e6)), 131072);
  const RopeSettings sliding_rope = read_rope_parameters(
      by_type.object("sliding_attention"), json, json.number("rope_local_base_freq", 1e4), 131072);
  for (LayerConfig& layer : config.layers) layer.rope = layer.window > 0 ? sliding_rope : full_rope;
  return config;
}

}  // namespace

Family gemma2_family() { return {"gemma2", read_gemma2, sandwich_layer}; }
Family gemma3_family() { return {"gemma3", read_gemma3, sandwich_layer}; }

}  // namespace plumbline
