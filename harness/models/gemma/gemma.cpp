// Gemma 2 and 3: (1 + w) norms before and after each block, scaled embeddings and windows. Gemma 2
// soft-caps its scores; Gemma 3 normalises Q and K, and has a RoPE for each type of layer.

#include "harness/models/gemma/gemma.h"

#include <cmath>

#include "harness/models/blocks/gguf_decoder.h"

namespace plumbline {
namespace {

struct Gemma2 : EarlyGemma {
  explicit Gemma2(const JsonObject& json) : EarlyGemma(json, 256000, 2) {
    read_rope(json, 10000, 8192);
    attention.softcap = read_softcap(json, "attn_logit_softcapping", 50);
    logit_softcap = read_softcap(json, "final_logit_softcapping", 30);
  }
};

// The file does not give the attention's scale: llama.cpp knows the 27B models by their depth.
template <class Config, int64_t kLayersOf27B>
std::unique_ptr<ModelConfig> read_early_gemma_gguf(const Gguf& file) {
  constexpr bool kIsThird = std::is_same_v<Config, Gemma3>;
  GgufDecoder gguf(file);
  gguf.read_windows(kIsThird ? 6 : 2, kIsThird ? 0 : 4096);
  read_gemma_gguf(gguf, kIsThird);
  gguf.keys["query_pre_attn_scalar"] = gguf.keys["head_dim"];
  if (gguf.layers == kLayersOf27B) {
    gguf.keys["query_pre_attn_scalar"] =
        gguf.integer("embedding_length") / gguf.integer("attention.head_count");
  }
  if (gguf.has("attn_logit_softcapping"))
    gguf.keys["attn_logit_softcapping"] = gguf.number("attn_logit_softcapping");
  auto config = gguf.read<Config>();
  config->norm_offset = 0;  // the converter has added it
  return config;
}

}  // namespace

void read_gemma_gguf(GgufDecoder& gguf, bool rope_by_layer_type) {
  if (const double cap = gguf.number("final_logit_softcapping", 0); cap != 0)
    gguf.keys["final_logit_softcapping"] = cap;
  gguf.layout.names["post_attention_layernorm"] = "post_attention_norm";
  gguf.layout.names["pre_feedforward_layernorm"] = "ffn_norm";
  gguf.layout.names["post_feedforward_layernorm"] = "post_ffw_norm";
  if (!rope_by_layer_type) return;
  gguf.keys["rope_parameters"] = {
      {"full_attention", gguf.keys["rope_parameters"]},
      {"sliding_attention", {{"rope_theta", gguf.number("rope.freq_base_swa", 10000)}}}};
}

Gemma::Gemma(const JsonObject& json, int64_t default_layers, int64_t default_vocab)
    : DecoderConfig(json, {.layers = default_layers,
                           .hidden = 2304,
                           .intermediate = 9216,
                           .heads = 8,
                           .kv_heads = 4,
                           .head_dim = 256,
                           .vocab = default_vocab,
                           .tied_embeddings = true,
                           .activation_key = "hidden_activation",
                           .activation = "gelu_pytorch_tanh",
                           .padding_id = 0}) {
  scaled_embeddings = true;
}

EarlyGemma::EarlyGemma(const JsonObject& json, int64_t default_vocab, int64_t full_every)
    : Gemma(json, 26, default_vocab) {
  const bool bidirectional = json.flag("use_bidirectional_attention", false);
  if (bidirectional) attention.bidirectional_key = "use_bidirectional_attention";
  read_attention_bias(json, false);
  norm_offset = 1;
  attention.scale = 1 / std::sqrt(positive_number(json, "query_pre_attn_scalar", 256));
  read_layer_types(json, read_window(json, 4096) / (bidirectional ? 2 : 1),
                   [=](int64_t i) { return (i + 1) % full_every != 0; });
}

// transformers reads attn_logit_softcapping here too, but never applies it.
Gemma3::Gemma3(const JsonObject& json)
    : EarlyGemma(json, 262208, json.integer("sliding_window_pattern", 1, kMaxConfigLayers, 6)) {
  attention.qk_norm = true;
  logit_softcap = read_softcap(json, "final_logit_softcapping", 0);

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
  for (LayerConfig& layer : layers) layer.rope = layer.window > 0 ? sliding_rope : full_rope;
}

ValueId Gemma::sandwiched_attention(Modules& modules, const std::string& path, ValueId x) {
  const ValueId attended =
      modules.attention(path + ".self_attn", modules.rms_norm(path + ".input_layernorm", x));
  return modules.inner_add(path + ".attention_residual", x,
                           modules.rms_norm(path + ".post_attention_layernorm", attended));
}

ValueId Gemma::normed_mlp(Modules& modules, const std::string& path, ValueId h) {
  return modules.mlp(path + ".mlp", modules.rms_norm(path + ".pre_feedforward_layernorm", h));
}

ValueId Gemma::layer(Modules& modules, const std::string& path, ValueId x) const {
  const ValueId h = sandwiched_attention(modules, path, x);
  const ValueId mixed = normed_mlp(modules, path, h);
  return modules.add(path, h, modules.rms_norm(path + ".post_feedforward_layernorm", mixed));
}

Family gemma2_family() {
  return {.name = "gemma2",
          .architectures = {{"Gemma2ForCausalLM", "gemma2", read_as<Gemma2>}},
          .tensor_order =
              "#.attention_residual #.pre_feedforward_layernorm #.mlp #.post_feedforward_layernorm",
          .in_gguf = {{"gemma2", read_early_gemma_gguf<Gemma2, 46>}}};
}

Family gemma3_family() {
  const auto read_towers = [](ModelConfig& text, const JsonObject& json) {
    text.feed = image_feed(json, "model.", text.hidden, read_image_token(json, 262144));
    text.feed->blocks = true;
    text.image_token = text.feed->token;
  };
  return {.name = "gemma3",
          .architectures = {{"Gemma3ForCausalLM", "gemma3_text", read_as<Gemma3>},
                            {.name = "Gemma3ForConditionalGeneration",
                             .model_type = "gemma3",
                             .read = read_as<Gemma3>,
                             .multimodal = true,
                             .read_towers = read_towers}},
          .in_gguf = {{"gemma3", read_early_gemma_gguf<Gemma3, 62>}}};
}

}  // namespace plumbline
