#include "harness/graph/sharding.h"

#include <fmt/format.h>

#include <algorithm>
#include <utility>

#include "harness/base/input_error.h"

namespace plumbline {
namespace {

bool split_input(SplitBlock& block, const Binding& input, const Split& wanted) {
  const int64_t head = input.heads > 0 ? block.features(input) / input.heads : 1;
  const auto cuts_a_head = [&](const Slice::Run& run) { return run.count % head != 0; };
  if (input.columns + input.channels > 0 || std::ranges::any_of(wanted.runs, cuts_a_head))
    return false;
  block.readers.insert(&input);
  if (block.graph.values[input.value].is_packed()) return true;
  const auto [known, is_new] = block.splits.emplace(input.value, wanted);
  if (!is_new) return known->second == wanted;
  if (block.graph.values[input.value].kind == ValueKind::weight) return true;
  const Node* source = block.graph.producer(input.value);
  if (source == nullptr || source->outputs.size() != 1) return false;
  if (const auto own = source->rules().split_output) return own(block, *source, wanted);
  const auto [first, second] = source->rules().split_as_output;
  return !first.empty() && block.split(*source, {first, second}, wanted);
}

// Blocks may share values, as layers share keys. Drops those that split a value which something
// else reads whole, or splits otherwise. Returns whether there was one.
bool drop_conflicting(const Graph& graph, std::map<ValueId, SplitBlock>& blocks) {
  std::map<ValueId, const Split*> splits;
  std::set<const Binding*> readers;
  std::set<ValueId> disputed;
  for (const auto& [end, block] : blocks) {
    readers.insert(block.readers.begin(), block.readers.end());
    for (const auto& [id, split] : block.splits) {
      if (*splits.emplace(id, &split).first->second != split) disputed.insert(id);
    }
  }
  for (const Node& node : graph.nodes) {
    for (const Binding& input : node.inputs) {
      if (!readers.contains(&input)) disputed.insert(input.value);
    }
  }
  return std::erase_if(blocks, [&](const auto& entry) {
           return std::ranges::any_of(entry.second.splits, [&](const auto& split) {
             return disputed.contains(split.first);
           });
         }) > 0;
}

void take_slice(Value& value, const Split& split, int rank) {
  int64_t& size = value.shape[split.axis];
  const Slice::Run run = split.runs[rank];
  value.slice = Slice{split.axis, size};
  for (int64_t copy = 0; copy < split.copies; ++copy)
    value.slice->runs.push_back({copy * size / split.copies + run.first, run.count});
  size = split.copies * run.count;
}

}  // namespace

Runs dealt(int64_t units, int64_t ranks) {
  Runs runs;
  for (int64_t rank = 0, first = 0; rank < ranks; first += runs[rank++].count)
    runs.push_back({first, units / ranks + (rank < units % ranks ? 1 : 0)});
  return runs;
}

Runs scaled(Runs runs, int64_t unit) {
  for (Slice::Run& run : runs) run = {run.first * unit, run.count * unit};
  return runs;
}

Runs dealt_channels(int64_t channels, int64_t ranks) {
  int64_t unit = channels % ranks == 0 ? 1 : 32;
  while (unit > 1 && (channels % unit != 0 || channels / unit < 4 * ranks)) unit /= 2;
  return scaled(dealt(channels / unit, ranks), unit);
}

bool SplitBlock::split(const Node& node, std::initializer_list<std::string_view> operands,
                       const Split& wanted) {
  return std::ranges::all_of(operands, [&](std::string_view operand) {
    return !node.has_input(operand) || split_input(*this, node.input(operand), wanted);
  });
}

Sharding::Sharding(const Graph& model, int ranks) : model_(model), ranks_(ranks) {
  if (ranks == 1) return;
  std::map<ValueId, SplitBlock> blocks;
  for (const Node& node : model.nodes) {
    SplitBlock block{model, ranks};
    if (node.rules().ends_block != nullptr && node.rules().ends_block(block, node))
      blocks.emplace(node.output(), std::move(block));
  }
  while (drop_conflicting(model, blocks)) {
  }
  for (const auto& [end, block] : blocks) {
    splits_.insert(block.splits.begin(), block.splits.end());
    for (const Slice::Run& run : block.summed) rank_starts_[end].push_back(run.first);
  }
}

Graph Sharding::graph_of(int rank) const {
  if (const auto reason = sharding_refusal(model_, ranks_)) throw InputError(*reason);
  if (ranks_ > 1 && std::ranges::any_of(model_.values, &Value::is_packed))
    throw InputError("these quantised weights cannot be split among ranks; pass --unsplit");
  Graph graph{model_.values};
  for (const auto& [id, split] : splits_) take_slice(graph.values[id], split, rank);
  for (Node node : model_.nodes) {
    for (auto* bindings : {&node.inputs, &node.outputs}) {
      for (Binding& binding : *bindings) {
        const Value& value = graph.values[binding.value];
        if (value.slice) binding.heads = binding.heads * value.features() / value.slice->whole;
      }
    }
    const ValueId sum = node.output();
    if (!rank_starts_.contains(sum)) {
      graph.nodes.push_back(std::move(node));
      continue;
    }
    std::erase_if(node.inputs, [&](const Binding& input) {
      return rank > 0 && input.operand == node.rules().output_bias;
    });
    const Value& whole = model_.values[sum];
    const ValueId part = node.outputs[0].value =
        graph.add({whole.name + ".part", ValueKind::activation, whole.shape});
    graph.nodes.push_back(node);
    graph.nodes.push_back(
        {op_that(&NodeRules::communicates), {{"parts", part, 1}}, {{"out", sum}}, node.layer});
  }
  return graph;
}

std::optional<std::string> sharding_refusal(const Graph& model, int ranks) {
  if (ranks > 1 && model.has_recurrence())
    return "a model with a recurrent state is not split among ranks";
  for (const Node& node : model.nodes) {
    if (node.reads_earlier_keys() && node.input("q").heads < ranks) {
      return fmt::format("{} ranks are more than the model's {} query heads", ranks,
                         node.input("q").heads);
    }
  }
  return std::nullopt;
}

}  // namespace plumbline
