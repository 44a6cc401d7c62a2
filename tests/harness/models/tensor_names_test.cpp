#include "harness/io/tensor_names.h"

#include <gtest/gtest.h>

#include "harness/models/blocks/decoder.h"

namespace plumbline {
namespace {

// `bench diff` has no graph, and goes by these places.
TEST(TensorNames, PlaceEveryFamilysTensorsInTheOrderOfItsGraph) {
  for (const Family& family : families()) {
    if (!family.has_decoder_layer) continue;
    const auto config = decoder_config(family.name);
    config->layers.resize(1);
    for (const bool experts : {false, config->experts.in_layers != ExpertsConfig::InLayers::none}) {
      config->layers[0].experts = experts;
      const Graph graph = config->graph();
      size_t previous = 0;
      for (const Node& node : graph.nodes) {
        const Value& value = graph.output_of(node);
        if (!value.recordable) continue;
        const size_t place = place_in_model(value.name);
        EXPECT_TRUE(place > previous && place != SIZE_MAX) << family.name << ": " << value.name;
        previous = place;
      }
    }
  }
}

}  // namespace
}  // namespace plumbline
