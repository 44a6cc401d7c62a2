#include <fmt/format.h>

#include <algorithm>
#include <cmath>

#include "harness/models/blocks/gguf_decoder.h"

namespace plumbline {

std::map<std::string, std::string> shared_gguf_names() {
  return {{kEmbedding, "token_embd"},
          {kLastNorm, "output_norm"},
          {kHead, "output"},
          {"input_layernorm", "attn_norm"},
          {"self_attn.q_proj", "attn_q"},
          {"self_attn.k_proj", "attn_k"},
          {"self_attn.v_proj", "attn_v"},
          {"self_attn.o_proj", "attn_output"},
          {"self_attn.q_norm", "attn_q_norm"},
          {"self_attn.k_norm", "attn_k_norm"},
          {"post_attention_layernorm", "ffn_norm"},
          {"mlp.gate_proj", "ffn_gate"},
          {"mlp.up_proj", "ffn_up"},
          {"mlp.down_proj", "ffn_down"},
          {"mlp.gate", "ffn_gate_inp"}};
}

GgufDecoder::GgufDecoder(const Gguf& file)
    : file_(file),
      settings_(file.settings()),
      prefix_(settings_.text("general.architecture") + ".") {
  layers = settings_.integer(prefix_ + "block_count", 1, kMaxConfigLayers);
  const int64_t hidden = integer("embedding_length");
  const int64_t heads = settings_.integer(prefix_ + "attention.head_count", 1, kMaxConfigHeads);
  const int64_t head_dim = integer("attention.key_length", hidden / heads);
  if (integer("attention.value_length", head_dim) != head_dim)
    reject("attention.value_length", "V's heads must be as long as K's");
  if (integer("rope.dimension_count", head_dim) != head_dim)
    reject("rope.dimension_count", "rotating only part of a head is not supported");
  if (!settings_.flag(prefix_ + "attention.causal", true))
    reject("attention.causal", "only causal models are supported");
  const std::string kv_heads = "attention.head_count_kv";
  keys = {{"num_hidden_layers", layers},
          {"hidden_size", hidden},
          {"vocab_size", rows_of("token_embd.weight")},
          {"num_attention_heads", heads},
          {"num_key_value_heads", has(kv_heads) ? by_layer(kv_heads)[0] : heads},
          {"head_dim", head_dim},
          {"rms_norm_eps", number("attention.layer_norm_rms_epsilon")},
          {"tie_word_embeddings", !has_tensor("output.weight")},
          {"attention_bias", has_tensor("blk.0.attn_output.bias")},
          {"mlp_bias", has_tensor("blk.0.ffn_up.bias")},
          {"rope_parameters", rope_parameters()}};
  if (has("feed_forward_length")) keys["intermediate_size"] = by_layer("feed_forward_length")[0];
  if (has("context_length")) keys["max_position_embeddings"] = integer("context_length");
  layout.names = shared_gguf_names();
}

int64_t GgufDecoder::integer(const std::string& key, std::optional<int64_t> fallback) const {
  return settings_.integer(prefix_ + key, 0, INT32_MAX, fallback);
}

double GgufDecoder::number(const std::string& key, std::optional<double> fallback) const {
  return settings_.number(prefix_ + key, fallback);
}

std::vector<int64_t> GgufDecoder::by_layer(const std::string& key) const {
  std::vector<int64_t> values = settings_.integers(prefix_ + key, 0, INT32_MAX);
  if (values.size() == 1) values.resize(layers, values[0]);
  if (std::ssize(values) != layers) reject(key, "must be one number, or one for each layer");
  return values;
}

void GgufDecoder::reject(const std::string& key, const std::string& cause) const {
  settings_.reject(prefix_ + key, cause);
}

nlohmann::json GgufDecoder::rope_parameters() const {
  nlohmann::json rope = {{"rope_theta", number("rope.freq_base", 10000)}};
  const std::string type = settings_.text(prefix_ + "rope.scaling.type", "linear");
  const double factor = number("rope.scaling.factor", number("rope.scale_linear", 0));
  if (type != "none" && type != "linear" && type != "yarn")
    reject("rope.scaling.type", fmt::format("'{}' is not supported", type));
  if (number("rope.scaling.attn_factor", 1) != 1)
    reject("rope.scaling.attn_factor", "only 1 is supported");
  if (type == "none" || factor == 0 || factor == 1) return rope;
  rope["rope_type"] = type;
  rope["factor"] = factor;
  if (type != "yarn") return rope;
  rope["truncate"] = settings_.flag(prefix_ + "rope.scaling.yarn_truncate", true);
  for (const auto& [ours, theirs] :
       {std::pair{"original_max_position_embeddings", "original_context_length"},
        {"beta_fast", "yarn_beta_fast"},
        {"beta_slow", "yarn_beta_slow"},
        {"attention_factor", "yarn_attn_factor"}}) {
    const std::string key = std::string("rope.scaling.") + theirs;
    if (has(key)) rope[ours] = number(key);
  }
  return rope;
}

void GgufDecoder::read_windows(int64_t period, std::optional<int64_t> default_window) {
  const int64_t window = integer("attention.sliding_window", default_window);
  const std::string key = "attention.sliding_window_pattern";
  const std::vector<int64_t> pattern = settings_.integers(prefix_ + key, 0, kMaxConfigLayers);
  const bool listed = std::ssize(pattern) == layers && (layers > 1 || pattern[0] < 2);
  if (!listed && !pattern.empty()) period = integer(key);
  if (window > 0) keys["sliding_window"] = window;
  for (int64_t i = 0; i < layers; ++i) {
    const bool slides = listed ? pattern[i] != 0 : period == 0 || (i + 1) % period != 0;
    keys["layer_types"].push_back(slides && window > 0 ? "sliding_attention" : "full_attention");
  }
}

void GgufDecoder::read_experts() {
  keys["num_experts"] = integer("expert_count");
  keys["num_experts_per_tok"] = integer("expert_used_count");
  keys["moe_intermediate_size"] = by_layer("expert_feed_forward_length")[0];
}

void GgufDecoder::read_rope_table(DecoderConfig& config) const {
  const std::string name = "rope_freqs.weight";
  if (!has_tensor(name)) return;
  for (LayerConfig& layer : config.layers) {
    if (layer.window > 0) continue;
    const int64_t pairs = layer.head_dim / 2;
    const bool fits = file_.array(name).elements() == pairs;
    const std::vector<double> divisors = file_.read(name, 0, fits ? pairs : 0);
    if (!fits || !std::ranges::all_of(divisors, [](double x) { return x > 0; }))
      reject_file(file_.array(name).file,
                  fmt::format("{} must be {} positive numbers", name, pairs));
    layer.rope.divisors.assign(divisors.begin(), divisors.end());
  }
}

}  // namespace plumbline
