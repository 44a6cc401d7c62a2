#include "harness/graph/sharding.h"

#include <fmt/format.h>

#include <algorithm>
#include <set>
#include <utility>

#include "harness/base/input_error.h"

namespace plumbline {
namespace {

using Runs = std::vector<Slice::Run>;
using Split = Sharding::Split;

// The first ranks take one more unit each where the count does not divide.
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

// Evenly if possible, as engines do; otherwise in units that keep rows aligned for the kernels.
Runs dealt_channels(int64_t channels, int64_t ranks) {
  int64_t unit = channels % ranks == 0 ? 1 : 32;
  while (unit > 1 && (channels % unit != 0 || channels / unit < 4 * ranks)) unit /= 2;
  return scaled(dealt(channels / unit, ranks), unit);
}

// The query heads and the KV heads of each rank. Attention needs groups of one size, so a rank has
// whole groups or, with fewer KV heads than ranks, part of one group and a copy of its KV head.
std::pair<Runs, Runs> dealt_heads(int64_t heads, int64_t kv_heads, int64_t ranks) {
  const int64_t group = heads / kv_heads;
  if (kv_heads >= ranks) return {scaled(dealt(kv_heads, ranks), group), dealt(kv_heads, ranks)};
  Runs queries;
  Runs keys;
  int64_t kv_head = 0;
  for (const Slice::Run& sharers : dealt(ranks, kv_heads)) {
    for (const Slice::Run& part : dealt(group, sharers.count)) {
      queries.push_back({kv_head * group + part.first, part.count});
      keys.push_back({kv_head, 1});
    }
    ++kv_head;
  }
  return {queries, keys};
}

// Follows the data backwards from a node that could end a block, and finds what must be split.
class SplitBlock {
 public:
  SplitBlock(const Graph& graph, const std::map<ValueId, const Node*>& producers, int ranks)
      : graph_(graph), producers_(producers), ranks_(ranks) {}

  bool ends_at(const Node& node) {
    if (node.is<ExpertsParams>()) return split_experts(node);
    if (!node.is<LinearParams>()) return false;
    const Node* source = producer(node.input("x").value);
    if (source == nullptr) return false;
    const int64_t channels = features(node.input("x"));
    if (source->is<AttentionParams>() && source->input("q").heads >= ranks_) {
      summed = head_runs(*source).first;
    } else if (source->is<GatedActivationParams>() && channels >= ranks_) {
      summed = dealt_channels(channels, ranks_);
    } else {
      return false;
    }
    return split(node, "weight", {1, summed}) && split(node, "x", {0, summed});
  }

  Runs summed;
  std::map<ValueId, Split> splits;
  std::set<const Binding*> readers;  // the inputs that expect a slice

 private:
  const Node* producer(ValueId id) const {
    return producers_.contains(id) ? producers_.at(id) : nullptr;
  }
  int64_t features(const Binding& input) const { return graph_.values[input.value].features(); }

  std::pair<Runs, Runs> head_runs(const Node& attention, bool as_channels = true) const {
    const Binding& q = attention.input("q");
    const auto [queries, keys] = dealt_heads(q.heads, attention.input("k").heads, ranks_);
    const int64_t unit = as_channels ? features(q) / q.heads : 1;
    return {scaled(queries, unit), scaled(keys, unit)};
  }

  // A block in one op. Every rank has some inner channels of every expert.
  bool split_experts(const Node& node) {
    const std::vector<int64_t>& down = graph_.values[node.input("down").value].shape;
    if (down[2] < ranks_) return false;
    const Runs units = dealt_channels(down[2], ranks_);
    summed = scaled(units, down.size() == 4 ? kMxfp4BlockValues : 1);
    const Split rows = std::get<ExpertsParams>(node.op).interleaved ? Split{1, scaled(summed, 2)}
                                                                    : Split{1, summed, 2};
    return split(node, "gate_up", rows) && split(node, "gate_up_scales", rows) &&
           split(node, "gate_up_bias", rows) && split(node, "down", {2, units}) &&
           split(node, "down_scales", {2, units});
  }

  // An operand that the node lacks needs no splitting.
  bool split(const Node& node, std::string_view operand, const Split& wanted) {
    const auto input = std::ranges::find(node.inputs, operand, &Binding::operand);
    if (input == node.inputs.end()) return true;
    const int64_t head = input->heads > 0 ? features(*input) / input->heads : 1;
    const auto cuts_a_head = [&](const Slice::Run& run) { return run.count % head != 0; };
    if (input->columns > 0 || std::ranges::any_of(wanted.runs, cuts_a_head)) return false;
    readers.insert(&*input);
    const auto [known, is_new] = splits.emplace(input->value, wanted);
    if (!is_new) return known->second == wanted;
    if (graph_.values[input->value].kind == ValueKind::weight) return true;
    const Node* source = producer(input->value);
    return source != nullptr && source->outputs.size() == 1 && split_output(*source, wanted);
  }

  bool split_output(const Node& node, const Split& wanted) {
    const auto alike = [&](auto... operands) { return (split(node, operands, wanted) && ...); };
    if (node.is<LinearParams>()) return alike("weight", "bias");
    if (node.is<GatedActivationParams>()) return alike("gate", "up");
    if (node.is<RopeParams>()) return alike("q");
    if (node.is<RmsNormParams>()) return node.input("x").heads > 0 && alike("x", "residual");
    if (node.is<ScaleParams>()) {
      const bool uniform = node.inputs.size() == 1 || features(node.input("weight")) == 1;
      return alike("x") && (uniform || alike("weight"));
    }
    if (!node.is<AttentionParams>() || node.input("q").heads < ranks_) return false;
    const auto [queries, keys] = head_runs(node);
    return wanted == Split{0, queries} && alike("q") && split(node, "k", {0, keys}) &&
           split(node, "v", {0, keys}) && split(node, "sinks", {0, head_runs(node, false).first});
  }

  const Graph& graph_;
  const std::map<ValueId, const Node*>& producers_;
  int64_t ranks_;
};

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

bool Sharding::Split::operator==(const Split& other) const {
  const auto same = [](Slice::Run a, Slice::Run b) {
    return a.first == b.first && a.count == b.count;
  };
  return axis == other.axis && copies == other.copies && std::ranges::equal(runs, other.runs, same);
}

Sharding::Sharding(const Graph& model, int ranks) : model_(model), ranks_(ranks) {
  if (ranks == 1) return;
  std::map<ValueId, const Node*> producers;
  std::map<ValueId, SplitBlock> blocks;
  for (const Node& node : model.nodes) {
    SplitBlock block(model, producers, ranks);
    if (block.ends_at(node)) blocks.emplace(node.output(), std::move(block));
    producers[node.output()] = &node;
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
      return rank > 0 && (input.operand == "bias" || input.operand == "down_bias");
    });
    const Value& whole = model_.values[sum];
    const ValueId part = node.outputs[0].value =
        graph.add({whole.name + ".part", ValueKind::activation, whole.shape});
    graph.nodes.push_back(node);
    graph.nodes.push_back({AllReduceParams{}, {{"parts", part, 1}}, {{"out", sum}}, node.layer});
  }
  return graph;
}

std::optional<std::string> sharding_refusal(const Graph& model, int ranks) {
  for (const Node& node : model.nodes) {
    if (node.is<AttentionParams>() && node.input("q").heads < ranks) {
      return fmt::format("{} ranks are more than the model's {} query heads", ranks,
                         node.input("q").heads);
    }
  }
  return std::nullopt;
}

}  // namespace plumbline
