#include <algorithm>
#include <numeric>

#include "harness/models/blocks/decoder.h"
#include "harness/models/graph_edits.h"

namespace plumbline {

// One of the two terms is zero, so their sum is exact.
void take_embeddings(Graph& graph) {
  const auto reads_ids = [&](const Node& node) {
    return node.has_input("ids") && !graph.values[node.input("ids").value].uniform;
  };
  if (std::ranges::count_if(graph.nodes, reads_ids) != 1) {
    throw InputError("this model's layers look the token ids up too, so verify cannot start from " +
                     kGivenEmbeddings + "; call it with input_ids");
  }
  const ValueId embedded = graph.find(kEmbedding).value();
  const int64_t width = graph.values[embedded].features();
  const auto unrecorded = [&](const char* name) {
    return graph.add({.name = kEmbedding + name, .shape = {width}, .recordable = false});
  };
  const ValueId kept = unrecorded(".kept"), either = unrecorded(".or_given");
  for (Node& node : graph.nodes) {
    for (Binding& input : node.inputs) input.value = input.value == embedded ? either : input.value;
  }
  std::vector<float> channels(width);
  std::iota(channels.begin(), channels.end(), 0.0F);
  const ValueId all = graph.add({.name = kEmbedding + ".channels",
                                 .kind = ValueKind::constant,
                                 .shape = {width},
                                 .constant = std::move(channels),
                                 .dtype = DType::i32});
  graph.inputs = {graph.add({"has_id", ValueKind::token_flags}),
                  graph.add({kGivenEmbeddings, ValueKind::activation, {width}})};
  graph.nodes.insert(std::ranges::find(graph.nodes, embedded, &Node::output) + 1,
                     {{PickChannelsParams{},
                       {{"x", embedded}, {"channels", all}, {"keep", graph.inputs[0]}},
                       {{"out", kept}}},
                      {AddParams{}, {{"a", kept}, {"b", graph.inputs[1]}}, {{"out", either}}}});
}

}  // namespace plumbline
