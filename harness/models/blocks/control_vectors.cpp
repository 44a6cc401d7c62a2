#include "harness/ops/add/control_vectors.h"

#include <fmt/format.h>

#include <cmath>
#include <numeric>

#include "harness/io/gguf.h"
#include "harness/io/tensor_names.h"
#include "harness/models/graph_edits.h"

namespace plumbline {
namespace {

using LayerVectors = std::vector<std::vector<float>>;

// As llama.cpp has them: direction.N is for layer N, and layer 0 has none.
void add_directions(const std::filesystem::path& path, double strength, LayerVectors& sums) {
  const Gguf file(path);
  const int64_t hidden = std::ssize(sums[0]);
  std::map<std::string, size_t> layers;
  for (size_t layer = 1; layer < sums.size(); ++layer)
    layers[fmt::format("direction.{}", layer)] = layer;
  if (file.arrays.empty()) reject_file(path, "it has no direction");
  for (const auto& [name, array] : file.arrays) {
    if (!layers.contains(name))
      reject_file(
          path,
          fmt::format(
              "it has {}, but a control vector for this model has direction.1 to direction.{}",
              name, sums.size() - 1));
    if (array.shape != std::vector{hidden} || !array.type.float_dtype())
      reject_file(path, fmt::format("{} is not {} floats, the model's hidden size", name, hidden));
    std::vector<float>& sum = sums[layers.at(name)];
    const std::vector<double> direction = file.read(name, 0, hidden);
    for (int64_t i = 0; i < hidden; ++i) sum[i] += static_cast<float>(strength * direction[i]);
    if (!std::isfinite(std::reduce(sum.begin(), sum.end())))
      reject_file(path, name + " is not finite");
  }
}

}  // namespace

// Every layer adds one, so that a vector on a layer which should have none can be named.
void add_control_vectors(Checkpoint& checkpoint,
                         const std::vector<std::pair<std::filesystem::path, double>>& files) {
  const int64_t hidden = checkpoint.config->hidden;
  const auto vectors = std::make_shared<LayerVectors>(checkpoint.config->layer_shapes().size(),
                                                      std::vector<float>(hidden));
  for (const auto& [path, strength] : files) add_directions(path, strength, *vectors);

  Graph& graph = checkpoint.graph;
  const ValueId first_row = graph.add(first_row_ids());
  for (int layer = 0; layer < std::ssize(*vectors); ++layer) {
    const std::string name = layer_output(layer);
    const ValueId output = graph.find(name).value();
    const auto last = std::ranges::find(graph.nodes, output, &Node::output);
    const ValueId plain = graph.divert(*last, name + ".unsteered", false);
    const ValueId table =
        graph.add({name + ".direction", ValueKind::constant, {1, hidden}, (*vectors)[layer]});
    const ValueId rows =
        graph.add({.name = name + ".control_vector", .shape = {hidden}, .recordable = false});
    graph.nodes.insert(
        last + 1,
        {{EmbeddingParams{}, {{"ids", first_row}, {"table", table}}, {{"out", rows}}, layer},
         {AddParams{},
          {{"a", plain}, {"b", rows}},
          {{"out", output}},
          layer,
          ControlVectors{vectors, layer}}});
  }
}

}  // namespace plumbline
