#include <fmt/format.h>

#include "harness/models/blocks/gguf_decoder.h"
#include "harness/models/gemma4/gemma4.h"

namespace plumbline {
namespace {

void read_gemma4_gguf_layers(GgufDecoder& gguf) {
  nlohmann::json& keys = gguf.keys;
  const int64_t shared = gguf.integer("attention.shared_kv_layers", 0);
  const std::vector<int64_t> kv_heads = gguf.by_layer("attention.head_count_kv");
  const std::vector<int64_t> inner = gguf.by_layer("feed_forward_length");
  const int64_t sliding_dim = gguf.integer("attention.key_length_swa");
  if (gguf.integer("rope.dimension_count_swa", sliding_dim) != sliding_dim)
    gguf.reject("rope.dimension_count_swa", "rotating only part of a head is not supported");
  keys["num_kv_shared_layers"] = shared;
  keys["use_double_wide_mlp"] = inner.back() == 2 * inner.front();
  for (int64_t i = 0; i < gguf.layers; ++i) {
    const bool full = keys["layer_types"][i] == "full_attention";
    keys["per_layer_config"][std::to_string(i)] = {
        {"head_dim", full ? keys["head_dim"] : nlohmann::json(sliding_dim)},
        {"num_key_value_heads", kv_heads[i]}};
    if (full && i < gguf.layers - shared &&
        !gguf.has_tensor(fmt::format("blk.{}.attn_v.weight", i)))
      keys["attention_k_eq_v"] = true;
  }
}

}  // namespace

std::unique_ptr<ModelConfig> read_gemma4_gguf(const Gguf& file) {
  GgufDecoder gguf(file);
  gguf.read_windows(6);
  read_gemma_gguf(gguf, true);
  read_gemma4_gguf_layers(gguf);
  const int64_t per_layer = gguf.integer("embedding_length_per_layer_input", 0);
  gguf.keys["hidden_size_per_layer_input"] = per_layer;
  if (per_layer > 0)
    gguf.keys["vocab_size_per_layer_input"] = gguf.rows_of("per_layer_token_embd.weight");
  if (gguf.has_tensor("blk.0.ffn_gate_inp.weight")) {
    gguf.read_experts();
    gguf.keys["enable_moe_block"] = true;
    gguf.keys["top_k_experts"] = gguf.keys["num_experts_per_tok"];
  }
  gguf.layout.names.insert({{"model.embed_tokens_per_layer", "per_layer_token_embd"},
                            {"model.per_layer_model_projection", "per_layer_model_proj"},
                            {"model.per_layer_projection_norm", "per_layer_proj_norm"},
                            {"per_layer_input_gate", "inp_gate"},
                            {"per_layer_projection", "proj"},
                            {"post_per_layer_input_norm", "post_norm"},
                            {"layer_scalar", "layer_output_scale.weight"},
                            {"post_feedforward_layernorm_1", "post_ffw_norm_1"},
                            {"post_feedforward_layernorm_2", "post_ffw_norm_2"},
                            {"pre_feedforward_layernorm_2", "pre_ffw_norm_2"},
                            {"router.proj", "ffn_gate_inp"},
                            {"router.scale", "ffn_gate_inp.scale"},
                            {"router.per_expert_scale", "ffn_down_exps.scale"}});
  auto config = gguf.read<Gemma4>(Gemma4::Kind::plain);
  read_gemma4_sharing(gguf.as_config(), *config);
  return config;
}

}  // namespace plumbline
