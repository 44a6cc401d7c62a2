// Qwen3-Next and Qwen3.5: most layers have linear attention, and the rest gated attention with
// partial RoPE. Beside any experts stands one that every token takes, under a gate.
#include <fmt/format.h>

#include "harness/io/dump.h"
#include "harness/models/qwen3_next/delta_net.h"

namespace plumbline {
namespace {

struct Hybrid : DecoderConfig {
  Hybrid(const JsonObject& json, const DecoderDefaults& defaults) : DecoderConfig(json, defaults) {
    if (activation != Activation::silu) json.reject("hidden_act", "must be silu in this family");
    norm_offset = 1;
    read_rope(json, 10000, 32768, 0.25);
    read_attention_bias(json, false);
    attention.qk_norm = attention.gated = true;
    taps = json.integer("linear_conv_kernel_dim", 2, CausalConvParams::kMaxTaps, 4);

    const int64_t key_heads = json.integer("linear_num_key_heads", 1, kMaxConfigHeads, 16);
    const int64_t value_heads = json.integer("linear_num_value_heads", 1, kMaxConfigHeads, 32);
    if (value_heads % key_heads != 0)
      json.reject(
          "linear_num_key_heads",
          fmt::format("{} does not divide linear_num_value_heads ({})", key_heads, value_heads));
    const std::map<std::string, int64_t> linear = {
        {"key_heads", key_heads},
        {"value_heads", value_heads},
        {"key_channels", json.integer("linear_key_head_dim", 1, kMaxConfigHeadDim, 128)},
        {"value_channels", json.integer("linear_value_head_dim", 1, kMaxConfigHeadDim, 128)}};
    const int64_t interval = json.integer("full_attention_interval", 1, kMaxConfigLayers, 4);
    for (const int64_t i : layers_of_type(json, "linear_attention",
                                          [=](int64_t at) { return (at + 1) % interval != 0; }))
      layers[i].sizes = linear;
  }

  void read_experts(const JsonObject& json, int64_t count, int64_t top_k) {
    read_expert_counts(json, "num_experts_per_tok", count, top_k);
    experts.intermediate = json.integer("moe_intermediate_size", 1, kMaxConfigWidth, 512);
    for (LayerConfig& layer : layers) {
      if (layer.experts)
        layer.sizes["shared_intermediate"] =
            json.integer("shared_expert_intermediate_size", 1, kMaxConfigWidth, 512);
    }
  }

  ValueId mixer(Modules& modules, const std::string& path, ValueId x) const override {
    if (modules.layer().size("value_heads") == 0) return DecoderConfig::mixer(modules, path, x);
    return delta_net(modules, path + ".linear_attn", x, {taps, grouped, norm_eps});
  }

  ValueId routed_mlp(Modules& modules, const std::string& path, ValueId x) const override {
    const ValueId routed = DecoderConfig::routed_mlp(modules, path, x);
    const int64_t inner = modules.layer().size("shared_intermediate");
    if (inner == 0) return routed;
    const ValueId shared = modules.mlp(path + ".shared_expert", x, inner);
    const ValueId gate = modules.linear(path + ".shared_expert_gate", x, 1);
    const ValueId gated = modules.sigmoid_gate(path + ".shared_output", shared, {"gate", gate, 1});
    modules.value(gated).recordable = false;
    return modules.add(path, routed, gated);
  }

  int64_t taps = 0;
  bool grouped = false;
};

struct Qwen3Next : Hybrid {
  explicit Qwen3Next(const JsonObject& json)
      : Hybrid(json, {.layers = 48,
                      .hidden = 2048,
                      .intermediate = 5632,
                      .heads = 16,
                      .kv_heads = 2,
                      .head_dim = 256,
                      .vocab = 151936}) {
    grouped = true;
    if (json.integer("num_experts", 0, kMaxConfigExperts, 512) == 0) return;
    read_sparse_layers(json);
    read_experts(json, 512, 10);
    experts.renormalise = json.flag("norm_topk_prob", true);
  }
};

// A token has a position in time, and in the height and the width of an image.
struct Qwen35 : Hybrid {
  explicit Qwen35(const JsonObject& json, const DecoderDefaults& defaults = {.layers = 32,
                                                                             .hidden = 4096,
                                                                             .intermediate = 12288,
                                                                             .heads = 16,
                                                                             .kv_heads = 4,
                                                                             .head_dim = 256,
                                                                             .vocab = 248320})
      : Hybrid(json, defaults) {
    const JsonObject rope = rope_parameters(json);
    const std::string key = "mrope_section";
    const std::vector<int64_t> sections =
        rope.has(key) ? rope.sizes(key) : std::vector<int64_t>{11, 11, 10};
    if (std::ssize(sections) != kPositionAxes) rope.reject(key, "must have three entries");
    for (LayerConfig& layer : layers) layer.rope.sections = sections;
  }
};

struct Qwen35Moe : Qwen35 {
  explicit Qwen35Moe(const JsonObject& json)
      : Qwen35(json, {.layers = 40,
                      .hidden = 2048,
                      .intermediate = 512,
                      .heads = 16,
                      .kv_heads = 2,
                      .head_dim = 256,
                      .vocab = 248320}) {
    experts.in_layers = ExpertsConfig::InLayers::all;
    for (LayerConfig& layer : layers) layer.experts = true;
    read_experts(json, 256, 8);
  }
};

Family hybrid_family(const std::string& name, std::vector<Architecture> architectures) {
  return {.name = name,
          .architectures = std::move(architectures),
          .tensor_order =
              "#.input_layernorm #.linear_attn.in_proj_qkvz #.linear_attn.in_proj_ba "
              "#.linear_attn.in_proj_qkv #.linear_attn.in_proj_z "
              "#.linear_attn.in_proj_b #.linear_attn.in_proj_a #.linear_attn.conv "
              "#.linear_attn.delta #.linear_attn.norm "
              "#.linear_attn.out_proj #.linear_attn #.self_attn.k_rope #.self_attn.ungated "
              "#.mlp.experts #.mlp.shared_expert.gate_proj "
              "#.mlp.shared_expert.up_proj #.mlp.shared_expert.gated #.mlp.shared_expert.down_proj "
              "#.mlp.shared_expert #.mlp.shared_expert_gate",
          .axes = {{"rope_dim", "rotated channels of a head"},
                   {"value_heads", "heads of linear attention; 0 for a layer of full attention"},
                   {"key_heads", "heads of its q and k"},
                   {"key_channels", "channels of a head of its q and k"},
                   {"value_channels", "channels of a head of its v"},
                   {"shared_intermediate", "channels inside the expert that all tokens take"}}};
}

template <class Config>
Family multimodal_family(const std::string& name, const std::string& stem) {
  return hybrid_family(name, {{stem + "ForCausalLM", name + "_text", read_as<Config>},
                              {stem + "ForConditionalGeneration", name, read_as<Config>, true}});
}

}  // namespace

Family qwen3_next_family() {
  return hybrid_family("qwen3_next", {{"Qwen3NextForCausalLM", "qwen3_next", read_as<Qwen3Next>}});
}
Family qwen3_5_family() { return multimodal_family<Qwen35>("qwen3_5", "Qwen3_5"); }
Family qwen3_5_moe_family() { return multimodal_family<Qwen35Moe>("qwen3_5_moe", "Qwen3_5Moe"); }

}  // namespace plumbline
