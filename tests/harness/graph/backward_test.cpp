#include "harness/graph/backward.h"

#include <gmock/gmock.h>

#include "harness/base/input_error.h"
#include "harness/models/blocks/decoder.h"

namespace plumbline {
namespace {

std::shared_ptr<DecoderConfig> two_layer_config() {
  return decoder_config("llama", R"({"num_hidden_layers": 2})");
}

TEST(BackwardGraph, HasAGradientForEveryWeightOfTheLayers) {
  const Graph forward = two_layer_config()->graph();
  const BackwardGraph backward = backward_of(forward);
  for (const Value& value : forward.values) {
    if (value.kind != ValueKind::weight) continue;
    EXPECT_EQ(backward.graph.find(value.name + ".grad").has_value(),
              value.name.starts_with("model.layers."))
        << value.name;
  }
  EXPECT_EQ(backward.graph.values[backward.graph.output()].name, "model.embed_tokens.grad");
  EXPECT_THAT(backward.names.at(backward.graph.find("model.layers.0.grad").value()),
              testing::ElementsAre("model.layers.0.grad", "model.layers.0.mlp.down_proj.grad",
                                   "model.layers.0.mlp.grad"));
}

TEST(BackwardGraph, SumsTheSharesOfATiedTable) {
  const auto config = two_layer_config();
  config->tied_embeddings = config->scaled_embeddings = true;
  const Graph graph = backward_of(config->graph(), {true, true, true}).graph;
  EXPECT_EQ(graph.output_of(graph.nodes[0]).name, "lm_head.grad");
  EXPECT_EQ(graph.values[graph.output()].name, "model.embed_tokens.weight.grad");
  const Node* lookup = graph.producer(graph.nodes.back().input("b").value);
  EXPECT_EQ(std::get<EmbeddingBackwardParams>(lookup->op).factor, 64);
  EXPECT_EQ(graph.values[graph.nodes.back().input("a").value].name, "lm_head.dweight");
}

TEST(BackwardGraph, RefusesANodeWithoutARuleByName) {
  const auto config = two_layer_config();
  config->attention.sinks = true;
  EXPECT_THAT(
      [&] { backward_of(config->graph()); },
      testing::ThrowsMessage<InputError>(testing::AllOf(
          testing::HasSubstr("model.layers.1.self_attn.sdpa"), testing::HasSubstr("sinks"))));
}

}  // namespace
}  // namespace plumbline
