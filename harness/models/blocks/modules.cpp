#include "harness/models/blocks/modules.h"

#include <fmt/format.h>

#include <algorithm>
#include <numeric>

#include "harness/io/tensor_names.h"
#include "harness/ops/embedding/padding_row.h"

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
  const ValueId rows = append({.op = EmbeddingParams{},
                               .inputs = {{"ids", shared({"input_ids", ValueKind::token_ids})},
                                          {"table", weight(path + ".weight", {vocab, features})}},
                               .origin = PaddingRow{config_.padding_id}},
                              scaled ? path + ".unscaled" : path, features);
  if (!scaled) return rows;
  value(rows).recordable = false;
  return scale(path, rows, {.factor = static_cast<float>(factor)});
}

ValueId Modules::norm(const std::string& path, const Binding& x, ValueId weight, double offset,
                      double eps) {
  return append(
      {RmsNormParams{.eps = static_cast<float>(eps), .weight_offset = static_cast<float>(offset)},
       {x.as("x"), {"weight", weight}}},
      path, graph_.features(x), {"out", 0, x.heads});
}

ValueId Modules::rms_norm_of(const std::string& path, const Binding& x, std::optional<double> eps) {
  const int64_t width = graph_.features(x) / std::max<int64_t>(x.heads, 1);
  return norm(path, x, weight(path + ".weight", {width}), config_.norm_offset,
              eps.value_or(config_.norm_eps));
}

ValueId Modules::rms_norm(const std::string& path, ValueId x, int64_t heads) {
  return rms_norm_of(path, {"x", x, heads});
}

ValueId Modules::weightless_norm(const std::string& path, ValueId x, int64_t heads,
                                 std::optional<double> eps) {
  const int64_t width = features(x) / std::max<int64_t>(heads, 1);
  const ValueId ones = shared(
      {fmt::format("ones.{}", width), ValueKind::constant, {width}, std::vector<float>(width, 1)});
  return norm(path, {"x", x, heads}, ones, 0, eps.value_or(config_.norm_eps));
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
  return unrecorded(add(name, residual, branch));
}

ValueId Modules::pick(const std::string& name, std::vector<Binding> inputs,
                      const std::vector<int64_t>& channels) {
  inputs.push_back({"channels", graph_.add({.name = name + ".channels",
                                            .kind = ValueKind::constant,
                                            .shape = {std::ssize(channels)},
                                            .constant = {channels.begin(), channels.end()},
                                            .dtype = DType::i32})});
  return unrecorded(append({PickChannelsParams{}, std::move(inputs)}, name, std::ssize(channels)));
}

ValueId Modules::copy(const std::string& name, ValueId x, const std::optional<Value>& flags) {
  std::vector<Binding> inputs = {{"x", x}};
  if (flags) inputs.push_back({"keep", shared(*flags)});
  std::vector<int64_t> channels(features(x));
  std::iota(channels.begin(), channels.end(), 0);
  return pick(name, std::move(inputs), channels);
}

ValueId Modules::sigmoid_gate(const std::string& name, ValueId x, const Binding& gate) {
  return append({OutputGateParams{.sigmoid = true}, {{"x", x, gate.heads}, gate.as("gate")}}, name,
                features(x), {"out", 0, gate.heads});
}

ValueId Modules::mlp(const std::string& path, ValueId x, int64_t inner) {
  if (inner == 0) inner = layer().intermediate;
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
