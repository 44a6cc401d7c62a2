#pragma once

#include <array>
#include <cstdint>
#include <map>
#include <optional>
#include <string>
#include <utility>
#include <vector>

#include "harness/models/blocks/decoder.h"

namespace plumbline {

// The modules that model families are composed of. Each takes its Hugging Face path, appends its
// nodes to the graph, and returns its output.
class Modules {
 public:
  explicit Modules(const DecoderConfig& config) : config_(config) {}

  Graph& graph() { return graph_; }
  int layer_index() const { return layer_; }
  const LayerConfig& layer() const { return config_.layers.at(layer_); }

  ValueId input(const std::string& name, int64_t features);
  ValueId embedding(const std::string& path, int64_t vocab, int64_t features, double factor = 1);
  // With `heads`, each head alone.
  ValueId rms_norm(const std::string& path, ValueId x, int64_t heads = 0);
  // Of the part that the binding takes.
  ValueId rms_norm_of(const std::string& path, const Binding& x, std::optional<double> eps = {});
  ValueId weightless_norm(const std::string& path, ValueId x, int64_t heads = 0,
                          std::optional<double> eps = {});
  ValueId linear(const std::string& path, ValueId x, int64_t features, bool bias = false);
  ValueId scale(const std::string& name, ValueId x, const ScaleParams& params,
                std::optional<ValueId> weight = {});
  ValueId add(const std::string& name, ValueId residual, ValueId branch);
  // A sum inside a layer, which no module returns and so no dump records.
  ValueId inner_add(const std::string& name, ValueId residual, ValueId branch);
  ValueId attention(const std::string& path, ValueId x);
  // Gives every token the mean of its sequence's real ones. No dump records it.
  ValueId mean(ValueId x);
  // `inner` channels wide, or as wide as the layer says.
  ValueId mlp(const std::string& path, ValueId x, int64_t inner = 0);
  // Of the heads, or the part of each, that the binding takes.
  ValueId rope(const std::string& name, Binding x);
  // The given channels of its inputs, end to end. No dump records it.
  ValueId pick(const std::string& name, std::vector<Binding> inputs,
               const std::vector<int64_t>& channels);
  // All the channels in their order, with zeros for the tokens that these flags leave out.
  ValueId copy(const std::string& name, ValueId x, const std::optional<Value>& flags = {});
  // Gives a tensor that no dump records.
  ValueId unrecorded(ValueId id) {
    value(id).recordable = false;
    return id;
  }
  // Each head of x times the sigmoid of its gate.
  ValueId sigmoid_gate(const std::string& name, ValueId x, const Binding& gate);
  // The router's projection, whose output is the tensor `router_logits` under `path`.
  ValueId router_logits(const std::string& path, ValueId x);
  // Routes each row of x by its logits, and returns the weighted sum of the chosen experts. Under
  // `path` lie the weights `experts.*`, and the tensors `router_choices`, `router_weights` and
  // `experts`. `expert_scale` names a weight that multiplies each expert's routing weight.
  ValueId experts(const std::string& path, ValueId x, ValueId logits,
                  const std::optional<std::string>& expert_scale = {});
  ValueId decoder_layer(int index, ValueId x);
  ValueId head_weight();
  ValueId lm_head(ValueId x);

  // The K, after RoPE, and the V that layers with this `kv_layer` read.
  void offer_kv(int layer, ValueId k, ValueId v) { kv_[layer] = {k, v}; }

  // For modules in other files.
  ValueId weight(const std::string& name, std::vector<int64_t> shape,
                 std::optional<DType> dtype = {});
  ValueId append(Node node, const std::string& name, int64_t features, Binding output = {"out"});
  // Adds the value, unless the graph has one of its name.
  ValueId shared(Value value);
  void enter_layer(int index) { layer_ = index; }
  Value& value(ValueId id) { return graph_.values[id]; }
  int64_t features(ValueId id) const { return graph_.values[id].features(); }

 private:
  ValueId norm(const std::string& path, const Binding& x, ValueId weight, double offset,
               double eps);
  void add_expert_matrices(Node& node, const std::string& name,
                           const std::array<std::string_view, 3>& operands, int64_t rows,
                           int64_t depth);

  const DecoderConfig& config_;
  Graph graph_;
  int layer_ = kNoLayer;
  std::map<int, std::pair<ValueId, ValueId>> kv_;
};

}  // namespace plumbline
