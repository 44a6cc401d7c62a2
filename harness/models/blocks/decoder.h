#pragma once

// A causal language model with one stack of attention layers, and the settings of its blocks.

#include <cstdint>
#include <functional>
#include <optional>
#include <string>
#include <vector>

#include "harness/models/family.h"
#include "harness/ops/rope/rope_frequencies.h"

namespace plumbline {

inline constexpr int64_t kMaxConfigLayers = 1024;
inline constexpr int64_t kMaxConfigHeads = 1024;
inline constexpr int64_t kMaxConfigHeadDim = 1024;
inline constexpr int64_t kMaxConfigExperts = 1024;
inline constexpr int64_t kMaxConfigWidth = int64_t{1} << 18;

inline const std::string kEmbedding = "model.embed_tokens";
inline const std::string kLastNorm = "model.norm";
inline const std::string kHead = "lm_head";
inline const std::string kGivenEmbeddings = "inputs_embeds";  // in place of token ids
// What a multimodal model gives its text model: the embeddings, with the images' rows among them.
inline const std::string kMergedEmbeddings = "model.inputs_embeds";
inline const std::string kLayerInput = "hidden_states";

// What may differ from one layer of a model to the next.
struct LayerConfig {
  int64_t kv_heads = 0;
  int64_t head_dim = 0;
  int64_t intermediate = 0;  // of the dense MLP
  int64_t window = 0;        // 0 for full attention
  RopeSettings rope;
  bool experts = false;
  bool k_is_v = false;                   // V comes from the K projection
  std::optional<int> kv_layer;           // the layer whose K and V it reads, having none of its own
  std::map<std::string, int64_t> sizes;  // by the names in its family's `axes`

  // 0 if it has none.
  int64_t size(const std::string& axis) const { return sizes.contains(axis) ? sizes.at(axis) : 0; }
  int64_t rotated_dim() const { return size("rope_dim") > 0 ? size("rope_dim") : head_dim; }
};

struct AttentionConfig {
  bool qkv_bias = false;
  bool output_bias = false;
  bool qk_norm = false;
  bool v_norm = false;
  bool sinks = false;
  std::string bidirectional_key;  // the key that makes it so, if one does
  bool gated = false;           // each head of Q's projection is followed by a gate for its output
  std::optional<double> scale;  // 1 / sqrt(head_dim) if unset
  double softcap = 0;
};

struct ExpertsConfig {
  enum class InLayers : uint8_t { none, some, all };
  InLayers in_layers = InLayers::none;  // which of the family's layers may have them
  int64_t count = 0;
  int64_t top_k = 0;
  int64_t intermediate = 0;
  bool renormalise = true;     // the softmax is over the chosen experts, not over all
  bool sigmoid = false;        // of each logit, in place of the softmax
  double factor = 1;           // of the routing weights
  std::string selection_bias;  // the router's tensor that steers the choice alone, if it has one
  std::string router = "gate";
  bool bias = false;  // of the router and the experts
  ExpertsParams op;   // its scalars, but for the activation
};

// What transformers takes for a missing key. A kv_heads or head_dim of 0 is derived from the rest.
struct DecoderDefaults {
  int64_t layers = 0;
  int64_t hidden = 0;
  int64_t intermediate = 0;
  int64_t heads = 0;
  int64_t kv_heads = 0;
  int64_t head_dim = 0;
  int64_t vocab = 0;
  double norm_eps = 1e-6;
  bool tied_embeddings = false;
  const char* activation_key = "hidden_act";
  const char* activation = "silu";
  int64_t padding_id = -1;
};

class Modules;
struct GgufLayout;

// Each reader of config.json's keys throws InputError naming the key.
struct DecoderConfig : ModelConfig {
  // Layers that are all alike, with full attention and default RoPE.
  DecoderConfig(const JsonObject& json, const DecoderDefaults& defaults);

  // A layer under its path. By default it has a norm before each block.
  virtual ValueId layer(Modules& modules, const std::string& path, ValueId x) const;
  // Its block that reads other tokens, under the layer's path; and that with experts, under its
  // own.
  virtual ValueId mixer(Modules& modules, const std::string& path, ValueId x) const;
  virtual ValueId routed_mlp(Modules& modules, const std::string& path, ValueId x) const;
  virtual ValueId embed(Modules& modules) const;
  // Of a layer with a window, unless that is attention's own: the last so many keys.
  virtual std::optional<Sight> sight_within(int64_t window) const;
  // What the layers need of the embedded tokens besides the hidden state.
  virtual void prepare(Modules&, ValueId /*embedded*/) const {}
  // The first layer alone, from the activation kLayerInput.
  Graph layer_graph() const;

  // From the embedding to the last norm.
  ValueId body(Modules& modules) const;

  Graph graph() const override;
  std::vector<Geometry> layer_shapes() const override;
  void locate_weights(StoredWeights& files) override;
  std::vector<Weight> pieces(const StoredWeights& files, const Value& weight) const override;
  std::string summary() const override;
  std::vector<std::vector<std::string>> layer_table() const override;
  nlohmann::ordered_json json() const override;

  void read_kv_heads(const JsonObject& json, const std::string& key, LayerConfig& layer) const;
  // attention_bias, for all four projections.
  void read_attention_bias(const JsonObject& json, bool fallback);
  // The layers that layer_types gives this type, where the others have full attention.
  std::vector<int64_t> layers_of_type(const JsonObject& json, const std::string& type,
                                      const std::function<bool(int64_t layer)>& by_default) const;
  // Gives the window to the layers that layer_types calls sliding or, without it, that `slides`
  // picks.
  void read_layer_types(const JsonObject& json, int64_t window,
                        const std::function<bool(int64_t layer)>& slides);
  // How many experts there are, under either of its names, and how many a token takes.
  void read_expert_counts(const JsonObject& json, const std::string& top_k_key,
                          std::optional<int64_t> count, std::optional<int64_t> top_k);
  // The RoPE of every layer, in either spelling.
  // With a `default_share`, the family turns only part of each head.
  void read_rope(const JsonObject& top, double default_theta, double default_length,
                 std::optional<double> default_share = {});
  // Which layers have experts, by decoder_sparse_step and mlp_only_layers.
  void read_sparse_layers(const JsonObject& json);

  std::vector<LayerConfig> layers;
  int64_t heads = 0;
  double norm_eps = 0;
  double norm_offset = 0;  // added to every norm's weight
  Activation activation = Activation::silu;
  bool mlp_bias = false;
  bool scaled_embeddings = false;  // by sqrt(hidden)
  double logit_softcap = 0;
  AttentionConfig attention;
  ExpertsConfig experts;
  std::shared_ptr<const GgufLayout> gguf;  // set if it was read from one
};

// Of a family that has_decoder_layer, with its defaults for the keys that the JSON lacks.
std::shared_ptr<DecoderConfig> decoder_config(const std::string& family,
                                              std::string_view json = "{}");

void read_head_dim(const JsonObject& json, const std::string& key, LayerConfig& layer);
// sliding_window, or 0 if it is null.
int64_t read_window(const JsonObject& json, int64_t fallback);
double positive_number(const JsonObject& json, const std::string& key,
                       std::optional<double> fallback = {});
// 0 if it is null.
double read_softcap(const JsonObject& json, const std::string& key, double fallback);
// One object of RoPE parameters. `top` holds the keys that may stand beside it.
RopeSettings read_rope_parameters(const JsonObject& json, const JsonObject& top,
                                  double default_theta, double default_length,
                                  bool may_be_narrow = false);
// That object, in either spelling, for a family with one RoPE.
JsonObject rope_parameters(const JsonObject& top);

}  // namespace plumbline
