// gpt-oss: attention sinks, a window on every other layer, YaRN, and clamped experts.

#include "harness/models/blocks/gguf_decoder.h"

namespace plumbline {
namespace {

struct GptOss : DecoderConfig {
  explicit GptOss(const JsonObject& json)
      : DecoderConfig(json, {.layers = 36,
                             .hidden = 2880,
                             .intermediate = 2880,
                             .heads = 64,
                             .kv_heads = 8,
                             .head_dim = 64,
                             .vocab = 201088,
                             .norm_eps = 1e-5,
                             .activation_key = nullptr}) {
    read_rope(json, 150000, 131072);
    read_attention_bias(json, true);
    attention.sinks = true;
    own_format = &kMxfp4;
    read_layer_types(json, read_window(json, 128), [](int64_t i) { return i % 2 == 0; });

    experts = {.in_layers = ExpertsConfig::InLayers::all,
               .intermediate = layers[0].intermediate,
               .router = "router",
               .bias = true};
    read_expert_counts(json, "num_experts_per_tok", 128, 4);
    experts.op = {.interleaved = true,
                  .limit = static_cast<float>(positive_number(json, "swiglu_limit", 7)),
                  .alpha = static_cast<float>(positive_number(json, "swiglu_alpha", 1.702)),
                  .up_offset = 1};

    const bool rope_unset =
        !json.has("rope_parameters") && json.object("rope_scaling").keys().empty();
    for (LayerConfig& layer : layers) {
      layer.experts = true;
      if (rope_unset) {
        layer.rope = {.theta = layer.rope.theta,
                      .scaling = RopeScaling::yarn,
                      .factor = 32,
                      .original_length = 4096,
                      .truncate = false};
      }
    }
  }

  // Dense experts are stored as [experts, in, out].
  std::vector<Weight> pieces(const StoredWeights& files, const Value& weight) const override {
    if (gguf || !weight.name.ends_with("_proj")) return DecoderConfig::pieces(files, weight);
    const std::vector<int64_t>& shape = weight.shape;
    const Weight stored = files.weight(weight.name, {shape[0], shape[2], shape[1]});
    return {{&kDense, shape[1], shape[2], stored.codes.transposed(1, 2)}};
  }
};

std::unique_ptr<ModelConfig> read_gpt_oss_gguf(const Gguf& file) {
  GgufDecoder gguf(file);
  gguf.read_windows(2);
  gguf.read_experts();
  gguf.keys["intermediate_size"] = gguf.keys["moe_intermediate_size"];
  gguf.layout.names["post_attention_layernorm"] = "post_attention_norm";
  gguf.layout.names["mlp.router"] = "ffn_gate_inp";
  gguf.layout.names["self_attn.sinks"] = "attn_sinks.weight";
  auto config = gguf.read<GptOss>();
  config->experts.op.interleaved = false;
  return config;
}

}  // namespace

Family gpt_oss_family() {
  return {.name = "gpt_oss",
          .architectures = {{"GptOssForCausalLM", "gpt_oss", read_as<GptOss>}},
          .in_gguf = {{"gpt-oss", read_gpt_oss_gguf}}};
}

}  // namespace plumbline
