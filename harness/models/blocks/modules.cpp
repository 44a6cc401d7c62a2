#include "harness/models/blocks/modules.h"

#include <fmt/format.h>

#include <algorithm>
#include <cmath>

#include "harness/io/tensor_names.h"

namespace plumbline {

ValueId Modules::shared(Value value) {
  const auto found = graph_.find(value.name);
  return found ? *found : graph_.add(std::move(value));
}

ValueId Modules::weight(const std::string& name, std::vector<int64_t> shape,
                        std::optional<DType> dtype) {
  return graph_.add(
      {.name = name, .kind = ValueKind::weight, .shape = std::move(shape), .dtype = dtype});
}

ValueId Modules::input(const std::string& name, int64_t features) {
  return graph_.add({name, ValueKind::activation, {features}});
}

ValueId Modules::append(Node node, const std::string& name, int64_t features, Binding output) {
  output.value = input(name, features);
  node.outputs = {output};
  node.layer = layer_;
  graph_.nodes.push_back(std::move(node));
  return output.value;
}

ValueId Modules::embedding(const std::string& path, int64_t vocab, int64_t features,
                           double factor) {
  const bool scaled = factor != 1;
  const ValueId rows = append({EmbeddingParams{},
                               {{"ids", shared({"input_ids", ValueKind::token_ids})},
                                {"table", weight(path + ".weight", {vocab, features})}}},
                              scaled ? path + ".unscaled" : path, features);
  if (!scaled) return rows;
  value(rows).recordable = false;
  return scale(path, rows, {.factor = static_cast<float>(factor)});
}

ValueId Modules::norm(const std::string& path, ValueId x, int64_t heads, ValueId weight,
                      double offset) {
  return append({RmsNormParams{.eps = static_cast<float>(config_.norm_eps),
                               .weight_offset = static_cast<float>(offset)},
                 {{"x", x, heads}, {"weight", weight}}},
                path, features(x), {"out", 0, heads});
}

ValueId Modules::rms_norm(const std::string& path, ValueId x, int64_t heads) {
  const int64_t width = features(x) / std::max<int64_t>(heads, 1);
  return norm(path, x, heads, weight(path + ".weight", {width}), config_.norm_offset);
}

ValueId Modules::weightless_norm(const std::string& path, ValueId x, int64_t heads) {
  const int64_t width = features(x) / std::max<int64_t>(heads, 1);
  const ValueId ones = shared(
      {fmt::format("ones.{}", width), ValueKind::constant, {width}, std::vector<float>(width, 1)});
  return norm(path, x, heads, ones, 0);
}

ValueId Modules::linear(const std::string& path, ValueId x, int64_t out_features, bool bias) {
  Node node{LinearParams{},
            {{"x", x}, {"weight", weight(path + ".weight", {out_features, features(x)})}}};
  if (bias) node.inputs.push_back({"bias", weight(path + ".bias", {out_features})});
  return append(std::move(node), path, out_features);
}

ValueId Modules::scale(const std::string& name, ValueId x, const ScaleParams& params,
                       std::optional<ValueId> weight) {
  Node node{params, {{"x", x}}};
  if (weight) node.inputs.push_back({"weight", *weight});
  return append(std::move(node), name, features(x));
}

ValueId Modules::add(const std::string& name, ValueId residual, ValueId branch) {
  return append({AddParams{}, {{"a", residual}, {"b", branch}}}, name, features(residual));
}

ValueId Modules::inner_add(const std::string& name, ValueId residual, ValueId branch) {
  const ValueId sum = add(name, residual, branch);
  value(sum).recordable = false;
  return sum;
}

ValueId Modules::rope(const std::string& name, ValueId x, int64_t heads) {
  const LayerConfig& own = layer();
  const auto first_alike = std::ranges::find_if(config_.layers, [&](const LayerConfig& other) {
    return other.rope == own.rope && other.head_dim == own.head_dim;
  });
  const ValueId positions = shared({"position_ids", ValueKind::positions});
  const ValueId inv_freq =
      shared({.name = fmt::format("inv_freq.{}", first_alike - config_.layers.begin()),
              .kind = ValueKind::constant,
              .shape = {own.head_dim / 2},
              .constant = own.rope.inv_freq(own.head_dim),
              .dtype = DType::f32});
  return append(
      {.op = RopeParams{.amplitude = static_cast<float>(own.rope.amplitude())},
       .inputs = {{"q", x, heads, true}, {"positions", positions, 0, true}, {"inv_freq", inv_freq}},
       .origin = own.rope},
      name, features(x), {"q_out", 0, heads, true});
}

// Like steps of Q, K and V stand together, so that lowering can fuse them.
ValueId Modules::attention(const std::string& path, ValueId x) {
  const LayerConfig& own = layer();
  const int64_t heads = config_.heads;
  const int64_t kv_heads = own.kv_heads;
  const int64_t dim = own.head_dim;
  const bool has_kv = !own.kv_layer;
  const AttentionConfig& block = config_.attention;

  ValueId q = linear(path + ".q_proj", x, heads * dim, block.qkv_bias);
  auto [k, v] = has_kv ? std::pair<ValueId, ValueId>{} : kv_.at(*own.kv_layer);
  if (has_kv) {
    k = linear(path + ".k_proj", x, kv_heads * dim, block.qkv_bias);
    v = own.k_is_v ? k : linear(path + ".v_proj", x, kv_heads * dim, block.qkv_bias);
  }
  if (block.qk_norm) q = rms_norm(path + ".q_norm", q, heads);
  if (has_kv && block.qk_norm) k = rms_norm(path + ".k_norm", k, kv_heads);
  if (has_kv && block.v_norm) v = weightless_norm(path + ".v_norm", v, kv_heads);
  q = rope(path + ".q_rope", q, heads);
  if (has_kv) {
    k = rope(path + ".k_rope", k, kv_heads);
    offer_kv(layer_, k, v);
  }

  Node sdpa{
      .op = AttentionParams{.scale = static_cast<float>(block.scale.value_or(1 / std::sqrt(dim))),
                            .softcap = static_cast<float>(block.softcap),
                            .window = own.window,
                            .causal = true},
      .inputs = {{"q", q, heads, true}, {"k", k, kv_heads, true}, {"v", v, kv_heads, true}},
      .kv_layer = own.kv_layer};
  if (block.sinks) sdpa.inputs.push_back({"sinks", weight(path + ".sinks", {heads}, DType::f32)});
  const ValueId mixed = append(sdpa, path + ".sdpa", heads * dim, {"out", 0, heads, true});
  return linear(path + ".o_proj", mixed, features(x), block.output_bias);
}

ValueId Modules::mlp(const std::string& path, ValueId x) {
  const int64_t inner = layer().intermediate;
  const ValueId gate = linear(path + ".gate_proj", x, inner, config_.mlp_bias);
  const ValueId up = linear(path + ".up_proj", x, inner, config_.mlp_bias);
  const ValueId gated = append(
      {GatedActivationParams{.activation = config_.activation}, {{"gate", gate}, {"up", up}}},
      path + ".gated", inner);
  const ValueId down = linear(path + ".down_proj", gated, features(x), config_.mlp_bias);
  value(down).alias = path;
  return down;
}

ValueId Modules::decoder_layer(int index, ValueId x) {
  layer_ = index;
  const ValueId out = config_.layer(*this, layer_output(index), x);
  layer_ = kNoLayer;
  return out;
}

ValueId Modules::head_weight() {
  return shared({(config_.tied_embeddings ? kEmbedding : kHead) + ".weight",
                 ValueKind::weight,
                 {config_.vocab, config_.hidden}});
}

ValueId Modules::lm_head(ValueId x) {
  const ValueId logits =
      append({LinearParams{}, {{"x", x}, {"weight", head_weight()}}}, kHead, config_.vocab);
  if (config_.logit_softcap == 0) return logits;
  return scale("logits", logits, {.softcap = static_cast<float>(config_.logit_softcap)});
}

}  // namespace plumbline
