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
  const BackwardGraph backward = backward_of_layers(forward);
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

TEST(BackwardGraph, RefusesANodeWithoutARuleByName) {
  const auto config = two_layer_config();
  config->attention.sinks = true;
  EXPECT_THAT(
      [&] { backward_of_layers(config->graph()); },
      testing::ThrowsMessage<InputError>(testing::AllOf(
          testing::HasSubstr("model.layers.1.self_attn.sdpa"), testing::HasSubstr("sinks"))));
}

}  // namespace
}  // namespace plumbline
