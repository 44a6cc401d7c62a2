#include <algorithm>
#include <numeric>
#include <utility>

#include "harness/models/blocks/decoder.h"
#include "harness/models/graph_edits.h"

namespace plumbline {

// One of the two terms is zero, so their sum is exact.
void take_embeddings(Checkpoint& checkpoint, bool blocks) {
  Graph& graph = checkpoint.graph;
  const auto reads_ids = [&](const Node& node) {
    return node.has_input("ids") && !graph.values[node.input("ids").value].of_token;
  };
  if (std::ranges::count_if(graph.nodes, reads_ids) != 1 || checkpoint.config->embedded.empty()) {
    throw InputError("this model's layers look the token ids up too, so it cannot start from " +
                     kGivenEmbeddings + "; call it with input_ids");
  }
  const ValueId embedded = graph.find(checkpoint.config->embedded).value();
  graph.values[embedded].dtype.reset();  // it no longer feeds a wide residual stream
  const int64_t width = graph.values[embedded].features();
  const auto unrecorded = [&](const char* name) {
    return graph.add(
        {.name = checkpoint.config->embedded + name, .shape = {width}, .recordable = false});
  };
  const ValueId kept = unrecorded(".kept"), either = unrecorded(".or_given");
  // What the layers are given is no longer just what the lookup returns.
  if (std::string& alias = graph.values[embedded].alias; !alias.empty())
    graph.values[either] = {.name = std::exchange(alias, {}), .shape = {width}};
  for (Node& node : graph.nodes) {
    if (blocks && node.reads_earlier_keys()) node.sight = {.blocks = true};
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
