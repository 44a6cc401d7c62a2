#include "harness/graph/sharding.h"

#include <gmock/gmock.h>

#include "harness/base/input_error.h"
#include "harness/models/blocks/decoder.h"

namespace plumbline {
namespace {

constexpr int64_t kHeadDim = 4;

std::shared_ptr<DecoderConfig> small_model(const char* family, int64_t heads, int64_t kv_heads) {
  auto config = decoder_config(family);
  config->layers = {{.kv_heads = kv_heads, .head_dim = kHeadDim, .intermediate = 100}};
  config->hidden = 8;
  config->heads = heads;
  return config;
}

const Value& in_layer(const Graph& graph, const std::string& name, int layer = 0) {
  return graph.values[graph.find("model.layers." + std::to_string(layer) + "." + name).value()];
}

Slice::Run run_of(const Graph& graph, const std::string& name) {
  return in_layer(graph, name).slice.value().runs.at(0);
}

std::vector<std::string> reduced_names(const Graph& graph) {
  std::vector<std::string> names;
  for (const Node& node : graph.nodes) {
    if (node.is<AllReduceParams>()) names.push_back(graph.values[node.output()].name.substr(13));
  }
  return names;
}

TEST(Sharding, DealsEveryHeadOnceAndKeepsItWithItsKeys) {
  for (const auto& [heads, kv_heads] : {std::pair(6, 2), {28, 4}, {9, 3}, {5, 1}, {7, 7}}) {
    const Graph model = small_model("llama", heads, kv_heads)->graph();
    const int64_t group = heads / kv_heads;
    for (int ranks = 2; ranks <= heads; ++ranks) {
      const Sharding sharding(model, ranks);
      int64_t next_head = 0;
      int64_t next_channel = 0;
      for (int rank = 0; rank < ranks; ++rank) {
        const Graph graph = sharding.graph_of(rank);
        const Node& attention = *std::ranges::find_if(graph.nodes, &Node::is<AttentionParams>);
        const int64_t own = attention.input("q").heads;
        const int64_t own_kv = attention.input("k").heads;
        ASSERT_TRUE(own > 0 && own % own_kv == 0);
        EXPECT_EQ(run_of(graph, "self_attn.q_proj.weight").first, next_head * kHeadDim);
        EXPECT_EQ(run_of(graph, "self_attn.o_proj.weight").count, own * kHeadDim);
        for (int64_t head = 0; head < own; ++head) {
          EXPECT_EQ(
              run_of(graph, "self_attn.v_proj.weight").first / kHeadDim + head / (own / own_kv),
              next_head++ / group);
        }
        EXPECT_EQ(run_of(graph, "mlp.up_proj.weight").first, next_channel);
        next_channel += run_of(graph, "mlp.down_proj.weight").count;
      }
      EXPECT_EQ(next_head, heads);
      EXPECT_EQ(next_channel, 100);
    }
    EXPECT_THROW(Sharding(model, heads + 1).graph_of(0), InputError);
  }
}

TEST(Sharding, AddsTheLastBiasOnOneRank) {
  const auto config = small_model("llama", 6, 2);
  config->attention = {.qkv_bias = true, .output_bias = true, .sinks = true};
  config->mlp_bias = true;
  const Graph model = config->graph();
  for (int rank = 0; rank < 2; ++rank) {
    const Graph graph = Sharding(model, 2).graph_of(rank);
    EXPECT_EQ(run_of(graph, "self_attn.k_proj.bias").first, rank * kHeadDim);
    EXPECT_EQ(run_of(graph, "self_attn.sinks").first, rank * 3);
    for (size_t index = 1; index < graph.nodes.size(); ++index) {
      if (!graph.nodes[index].is<AllReduceParams>()) continue;
      EXPECT_EQ(std::ranges::count(graph.nodes[index - 1].inputs, "bias", &Binding::operand),
                rank == 0 ? 1 : 0);
    }
  }
}

TEST(Sharding, FollowsSharedKeysAndLeavesPerLayerInputsWhole) {
  const auto config = small_model("gemma4", 4, 2);
  config->layers[0].k_is_v = true;
  config->layers.emplace_back(config->layers[0]).kv_layer = 0;
  const Graph model = config->graph();
  const Graph graph = Sharding(model, 3).graph_of(1);
  EXPECT_THAT(reduced_names(graph), testing::ElementsAre("0.self_attn.o_proj", "0.mlp.down_proj",
                                                         "1.self_attn.o_proj", "1.mlp.down_proj"));
  EXPECT_EQ(in_layer(graph, "self_attn.v_norm").features(), kHeadDim);
  EXPECT_FALSE(in_layer(graph, "self_attn.q_norm.weight").slice);
  EXPECT_FALSE(in_layer(graph, "per_layer_input_gate").slice);
}

TEST(Sharding, LeavesWholeWhatSomethingElseReadsWhole) {
  Graph model = small_model("llama", 6, 2)->graph();
  const ValueId gate = model.find("model.layers.0.mlp.gate_proj").value();
  model.nodes.push_back({AddParams{},
                         {{"a", gate}, {"b", gate}},
                         {{"out", model.add({"twice", ValueKind::activation, {100}})}}});
  EXPECT_THAT(reduced_names(Sharding(model, 2).graph_of(0)),
              testing::ElementsAre("0.self_attn.o_proj"));
}

}  // namespace
}  // namespace plumbline
