#pragma once

#include <cstdint>
#include <filesystem>
#include <optional>
#include <string>
#include <vector>

#include "harness/ops/rope/rope_frequencies.h"
#include "kernels/api/op.h"

namespace plumbline {

// What may differ from one layer of a model to the next.
struct LayerConfig {
  int64_t kv_heads = 0;
  int64_t head_dim = 0;
  int64_t intermediate = 0;  // of the dense MLP
  int64_t window = 0;        // 0 for full attention
  RopeSettings rope;
  bool experts = false;
  bool k_is_v = false;          // V comes from the K projection
  std::optional<int> kv_layer;  // the layer whose K and V it reads, having none of its own
};

struct ExpertsConfig {
  int64_t count = 0;
  int64_t top_k = 0;
  int64_t intermediate = 0;
  bool renormalise = true;  // the softmax is over the chosen experts, not over all
  // gpt-oss's experts: biased, stored as [in, out] with gate and up interleaved, and clamped.
  bool clamped = false;
  double clamp_limit = 7;
  double clamp_alpha = 1.702;
};

// Of Gemma 4's assistant.
struct AssistantConfig {
  int64_t target_hidden = 0;
  int64_t clusters = 0;       // of tokens, if the embeddings are ordered
  int64_t best_clusters = 0;  // how many of them get logits
};

// What the math needs of a config.json, with transformers' defaults filled in.
struct ModelConfig {
  std::string family;  // "llama"
  std::vector<LayerConfig> layers;
  int64_t hidden = 0;
  int64_t heads = 0;
  int64_t vocab = 0;
  double norm_eps = 0;
  double norm_offset = 0;  // added to every norm's weight
  Activation activation = Activation::silu;
  bool qkv_bias = false;
  bool output_bias = false;
  bool mlp_bias = false;
  bool tied_embeddings = false;
  bool scaled_embeddings = false;  // by sqrt(hidden)
  bool qk_norm = false;
  bool v_norm = false;
  bool sinks = false;
  std::optional<double> attention_scale;  // 1 / sqrt(head_dim) if unset
  double attention_softcap = 0;
  double logit_softcap = 0;
  int64_t per_layer_input = 0;  // channels of the embedding that each layer has of its own
  int64_t per_layer_vocab = 0;
  ExpertsConfig experts;
  AssistantConfig assistant;

  std::string quantisation;           // of the weights, such as "mxfp4"; empty for none
  std::vector<int64_t> media_tokens;  // of a multimodal model: where images and sound go

  bool is_assistant() const { return assistant.target_hidden > 0; }
};

// Reads a config.json, or the one in a folder, as transformers 4 or 5 spells it. Throws InputError
// naming the file and the key.
ModelConfig read_model_config(const std::filesystem::path& path);

}  // namespace plumbline
