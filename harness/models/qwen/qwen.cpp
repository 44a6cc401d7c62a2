// Qwen2 and 2.5 bias Q, K and V. Qwen3 normalises each head of Q and K instead, and Qwen3-MoE adds
// experts to that.

#include <algorithm>

#include "harness/models/blocks/gguf_decoder.h"

namespace plumbline {
namespace {

int64_t read_qwen_window(const JsonObject& json) {
  return json.flag("use_sliding_window", false) ? read_window(json, 4096) : 0;
}

struct DenseQwen : DecoderConfig {
  DenseQwen(const JsonObject& json, int64_t default_head_dim)
      : DecoderConfig(json, {.layers = 32,
                             .hidden = 4096,
                             .intermediate = 22016,
                             .heads = 32,
                             .kv_heads = 32,
                             .head_dim = default_head_dim,
                             .vocab = 151936}) {
    read_rope(json, 10000, 32768);
    const int64_t window = read_qwen_window(json);
    const int64_t first = json.integer("max_window_layers", 0, kMaxConfigLayers, 28);
    read_layer_types(json, window, [=](int64_t i) { return window > 0 && i >= first; });
  }
};

struct Qwen2 : DenseQwen {
  explicit Qwen2(const JsonObject& json) : DenseQwen(json, 0) { attention.qkv_bias = true; }
};

struct Qwen3 : DenseQwen {
  explicit Qwen3(const JsonObject& json) : DenseQwen(json, 128) {
    read_attention_bias(json, false);
    attention.qk_norm = true;
  }
};

struct Qwen3Moe : DecoderConfig {
  explicit Qwen3Moe(const JsonObject& json)
      : DecoderConfig(json, {.layers = 24,
                             .hidden = 2048,
                             .intermediate = 6144,
                             .heads = 32,
                             .kv_heads = 4,
                             .vocab = 151936}) {
    read_rope(json, 10000, 32768);
    read_attention_bias(json, false);
    attention.qk_norm = true;
    read_expert_counts(json, "num_experts_per_tok", 128, 8);
    experts.intermediate = json.integer("moe_intermediate_size", 1, kMaxConfigWidth, 768);
    experts.renormalise = json.flag("norm_topk_prob", false);

    read_sparse_layers(json);
    for (LayerConfig& layer : layers) layer.window = read_qwen_window(json);
  }
};

template <class Config>
std::unique_ptr<ModelConfig> read_qwen_gguf(const Gguf& file) {
  GgufDecoder gguf(file);
  if (std::is_same_v<Config, Qwen3Moe>) gguf.read_experts();
  gguf.keys["norm_topk_prob"] = true;
  return gguf.read<Config>();
}

template <class Config>
Family qwen_family(const std::string& name, const std::string& architecture,
                   const std::string& in_gguf) {
  return {.name = name,
          .architectures = {{architecture, name, read_as<Config>}},
          .in_gguf = {{in_gguf, read_qwen_gguf<Config>}}};
}

}  // namespace

Family qwen2_family() { return qwen_family<Qwen2>("qwen2", "Qwen2ForCausalLM", "qwen2"); }
Family qwen3_family() { return qwen_family<Qwen3>("qwen3", "Qwen3ForCausalLM", "qwen3"); }
Family qwen3_moe_family() {
  return qwen_family<Qwen3Moe>("qwen3_moe", "Qwen3MoeForCausalLM", "qwen3moe");
}

}  // namespace plumbline
