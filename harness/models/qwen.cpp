// Qwen2 and 2.5 bias Q, K and V. Qwen3 normalises each head of Q and K instead, and Qwen3-MoE adds
// experts to that.

#include <algorithm>

#include "harness/models/config_keys.h"
#include "harness/models/layers.h"

namespace plumbline {
namespace {

int64_t read_qwen_window(const JsonObject& json) {
  return json.flag("use_sliding_window", false) ? read_window(json, 4096) : 0;
}

ModelConfig read_dense_qwen(const JsonObject& json, int64_t default_head_dim) {
  ModelConfig config = read_decoder(json, {.layers = 32,
                                           .hidden = 4096,
                                           .intermediate = 22016,
                                           .heads = 32,
                                           .kv_heads = 32,
                                           .head_dim = default_head_dim,
                                           .vocab = 151936});
  read_rope(json, 10000, 32768, config);
  const int64_t window = read_qwen_window(json);
  const int64_t first = json.integer("max_window_layers", 0, kMaxConfigLayers, 28);
  read_layer_types(
      json, window, [=](int64_t i) { return window > 0 && i >= first; }, config);
  return config;
}

ModelConfig read_qwen2(const JsonObject& json) {
  ModelConfig config = read_dense_qwen(json, 0);
  config.qkv_bias = true;
  return config;
}

ModelConfig read_qwen3(const JsonObject& json) {
  ModelConfig config = read_dense_qwen(json, 128);
  read_attention_bias(json, false, config);
  config.qk_norm = true;
  return config;
}

ModelConfig read_qwen3_moe(const JsonObject& json) {
  ModelConfig config = read_decoder(json, {.layers = 24,
                                           .hidden = 2048,
                                           .intermediate = 6144,
                                           .heads = 32,
                                           .kv_heads = 4,
                                           .vocab = 151936});
  read_rope(json, 10000, 32768, config);
  read_attention_bias(json, false, config);
  config.qk_norm = true;
  read_expert_counts(json, "num_experts_per_tok", 128, 8, config.experts);
  config.experts.intermediate = json.integer("moe_intermediate_size", 1, kMaxConfigWidth, 768);
  config.experts.renormalise = json.flag("norm_topk_prob", false);

  const int64_t step = json.integer("decoder_sparse_step", 1, kMaxConfigLayers, 1);
  const auto dense =
      json.has("mlp_only_layers") ? json.sizes("mlp_only_layers") : std::vector<int64_t>{};
  for (int64_t i = 0; i < std::ssize(config.layers); ++i) {
    config.layers[i].window = read_qwen_window(json);
    config.layers[i].experts = (i + 1) % step == 0 && std::ranges::count(dense, i) == 0;
  }
  return config;
}

ValueId qwen3_moe_layer(Modules& modules, const std::string& path, ValueId x) {
  return pre_norm_layer(modules, path, x, [](Modules& inner, const std::string& mlp, ValueId h) {
    return inner.layer().experts ? routed_mlp(inner, mlp, "gate", h, false) : inner.mlp(mlp, h);
  });
}

}  // namespace

Family qwen2_family() { return {"qwen2", read_qwen2, dense_pre_norm_layer}; }
Family qwen3_family() { return {"qwen3", read_qwen3, dense_pre_norm_layer}; }
Family qwen3_moe_family() { return {"qwen3_moe", read_qwen3_moe, qwen3_moe_layer}; }

}  // namespace plumbline
