#pragma once

#include <cstdint>
#include <map>
#include <optional>
#include <string>
#include <utility>
#include <vector>

#include "harness/graph/graph.h"
#include "harness/models/config.h"

namespace plumbline {

// The modules that model families are composed of. Each takes its Hugging Face path, appends its
// nodes to the graph, and returns its output.
class Modules {
 public:
  explicit Modules(ModelConfig config) : config_(std::move(config)) {}

  const ModelConfig& config() const { return config_; }
  Graph& graph() { return graph_; }
  // The layer of the nodes that follow.
  void enter_layer(int layer) { layer_ = layer; }
  int layer_index() const { return layer_; }
  const LayerConfig& layer() const { return config_.layers.at(layer_); }

  ValueId input(const std::string& name, int64_t features);
  ValueId embedding(const std::string& path, int64_t vocab, int64_t features, double factor = 1);
  // With `heads`, each head alone.
  ValueId rms_norm(const std::string& path, ValueId x, int64_t heads = 0);
  ValueId weightless_norm(const std::string& path, ValueId x, int64_t heads = 0);
  ValueId linear(const std::string& path, ValueId x, int64_t features, bool bias = false);
  ValueId scale(const std::string& name, ValueId x, const ScaleParams& params,
                std::optional<ValueId> weight = {});
  ValueId add(const std::string& name, ValueId residual, ValueId branch);
  // A sum inside a layer, which no module returns and so no dump records.
  ValueId inner_add(const std::string& name, ValueId residual, ValueId branch);
  ValueId attention(const std::string& path, ValueId x);
  ValueId mlp(const std::string& path, ValueId x);
  ValueId lm_head(ValueId x, const std::string& embedding_path);

  // The K, after RoPE, and the V that layers with this `kv_layer` read.
  void offer_kv(int layer, ValueId k, ValueId v) { kv_[layer] = {k, v}; }

  // For modules in other files.
  ValueId weight(const std::string& name, std::vector<int64_t> shape,
                 std::optional<DType> dtype = {});
  ValueId append(Node node, const std::string& name, int64_t features, Binding output = {"out"});
  Value& value(ValueId id) { return graph_.values[id]; }
  int64_t features(ValueId id) const { return graph_.values[id].features(); }

 private:
  ValueId norm(const std::string& path, ValueId x, int64_t heads, ValueId weight, double offset);
  ValueId rope(const std::string& name, ValueId x, int64_t heads);
  ValueId shared(Value value);

  ModelConfig config_;
  Graph graph_;
  int layer_ = kNoLayer;
  std::map<int, std::pair<ValueId, ValueId>> kv_;
};

}  // namespace plumbline
