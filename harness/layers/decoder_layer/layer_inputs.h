#pragma once

#include <cstdint>
#include <map>
#include <string>
#include <vector>

#include "harness/cases/case.h"
#include "harness/graph/sharding.h"
#include "harness/graph/weights.h"
#include "harness/models/blocks/decoder.h"
#include "harness/trial/trial.h"
#include "harness/verify/timeline.h"

namespace plumbline {

inline constexpr double kLayerNormEps = 1e-5;

Graph layer_graph(const Case& c);
// A node's op without data, on the case's full cache or on its state.
Op op_of_layer(const Case& c, const Graph& graph, const Node& node);

// A decoder_layer case's random tensors on the host, and the fp64 result for a few of its tokens.
class LayerInputs {
 public:
  LayerInputs(const Case& c, const Graph& graph, uint64_t seed);

  const Timeline& timeline() const { return timeline_; }
  WeightSource weights() const;
  // [B * T, hidden]: the case's own input for a seed of 0, and fresh values for any other, which
  // last until the next call.
  const TensorView& x(uint64_t seed) const;
  // Dense [B, Hkv, S, D], viewed as [B, S, Hkv, D], where the layer has them. The new tokens' slots
  // hold noise.
  const TensorView& keys() const { return keys_; }
  const TensorView& values() const { return values_; }
  // What each recurrent node holds before the new tokens, by its output.
  const std::map<ValueId, TensorView>& states() const { return states_; }

  // Judges the layer's output for x(seed) as one span.
  Finding judge(uint64_t seed, const TensorView& output, Rounding rounding);

 private:
  const Graph& graph_;
  Timeline timeline_;
  RankStarts rank_starts_;
  HostTensors storage_;
  std::map<std::string, TensorView> weights_;
  TensorView x_, fresh_x_;
  TensorView keys_, values_;
  std::map<ValueId, TensorView> states_;
  reference::Indices judged_rows_;
  std::map<std::pair<uint64_t, Rounding>, std::vector<reference::Matrix>> expected_;
};

}  // namespace plumbline
