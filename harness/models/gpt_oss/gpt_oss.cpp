// gpt-oss: attention sinks, a window on every other layer, YaRN, and clamped experts.

#include "harness/models/blocks/modules.h"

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
    attention.sinks = reads_block_formats = true;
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
  std::vector<TensorView> pieces(const StoredWeights& files, const Value& weight) const override {
    if (!weight.name.ends_with("_proj")) return {};
    const std::vector<int64_t>& shape = weight.shape;
    return {stored_piece(files, weight.name, {shape[0], shape[2], shape[1]}).transposed(1, 2)};
  }
};

}  // namespace

Family gpt_oss_family() { return {"gpt_oss", {{"GptOssForCausalLM", "gpt_oss", read_as<GptOss>}}}; }

}  // namespace plumbline
