#include "harness/layers/decoder_layer/layer_inputs.h"

#include <numeric>
#include <set>

#include "harness/base/input_error.h"
#include "harness/base/random.h"
#include "harness/base/rounding_names.h"
#include "harness/cases/problem.h"
#include "harness/verify/reference_walk.h"
#include "harness/verify/span_judge.h"

namespace plumbline {
namespace {

Timeline layer_timeline(const Case& c) {
  const int64_t tokens = c.number("q_len");
  const int64_t past = c.number("kv_len") - tokens;
  DumpStep step{.tokens = tokens};
  for (int64_t row = 0; row < c.number("batch") * tokens; ++row) {
    step.input_ids.push_back(static_cast<int32_t>(row));
    step.position_ids.push_back(static_cast<int32_t>(past + row % tokens));
    step.attention_mask.push_back(1);
  }
  return Timeline({.batch = c.number("batch"), .steps = {step}}, past);
}

}  // namespace

Graph layer_graph(const Case& c) {
  const std::shared_ptr<DecoderConfig> own = decoder_config(c.text("family"));
  DecoderConfig& config = *own;
  config.hidden = c.number("hidden");
  config.heads = c.number("heads");
  config.norm_eps = kLayerNormEps;
  config.experts.count = c.number("experts");
  config.experts.top_k = c.number("top_k");
  config.experts.intermediate = c.number("expert_intermediate");
  RopeSettings rope{.theta = 500000,
                    .sections = config.layers[0].rope.sections,
                    .interleaved = config.layers[0].rope.interleaved};
  config.layers = {{.kv_heads = c.number("kv_heads"),
                    .head_dim = c.number("head_dim"),
                    .intermediate = c.number("intermediate"),
                    .window = c.number("window"),
                    .rope = std::move(rope),
                    .experts = config.experts.count > 0,
                    .k_is_v = c.number("k_is_v") == 1}};
  for (const auto& [axis, help] : family_axes()) {
    if (c.number(axis) > 0) config.layers[0].sizes[axis] = c.number(axis);
  }
  if (const int64_t dim = config.layers[0].rotated_dim();
      dim % 2 != 0 || dim > c.number("head_dim"))
    throw InputError("RoPE must turn an even number of a head's channels");
  return config.layer_graph();
}

Op op_of_layer(const Case& c, const Graph& graph, const Node& node) {
  const int64_t batch = c.number("batch");
  Op op = bind(node, batch, [&](ValueId id) {
    return graph.values[id].layout(batch * c.number("q_len"), c.dtype());
  });
  if (is_recurrent(op)) operand(op, "state") = operand(op, "state_out") = state_layout(op);
  for (const Binding& input : node.inputs) {
    if (!node.reads_earlier_keys() || (input.operand != "k" && input.operand != "v")) continue;
    TensorView& cache = operand(op, input.operand);
    cache = TensorView::dense(nullptr, cache.dtype,
                              {batch, input.heads, c.number("kv_len"), cache.width()})
                .transposed(1, 2);
  }
  return op;
}

LayerInputs::LayerInputs(const Case& c, const Graph& graph, uint64_t seed)
    : graph_(graph),
      timeline_(layer_timeline(c)),
      rank_starts_(Sharding(graph, static_cast<int>(c.number("ranks"))).rank_starts()) {
  Random random(seed);
  for (const Value& value : graph.values) {
    if (value.kind != ValueKind::weight) continue;
    const TensorView weight = weights_[value.name] = storage_.allocate(c.dtype(), value.shape);
    (weight.rank == 1 ? fill_norm_weight : fill_matrix)(weight, random);
    // A large bias would keep the routing from being uniform, as the ideal work has it.
    if (value.unrounded && weight.rank == 1) fill_random(weight, random, 0.01F);
    // A family whose softmax scale is 1 has it in its Q norm.
    if (value.name.ends_with("q_norm.weight") &&
        decoder_config(c.text("family"))->attention.scale == 1)
      fill_matrix(weight, random);
  }
  for (const Node& node : graph.nodes) {
    Op op = op_of_layer(c, graph, node);
    if (is_recurrent(op) && timeline_.steps[0].first_slot > 0)
      fill_random(states_[node.output()] = storage_.allocate(state_layout(op)), random, 0.5F);
    for (const auto& [name, cache] : {std::pair{"k", &keys_}, {"v", &values_}}) {
      if (!node.reads_earlier_keys() || !node.has_input(name)) continue;
      const TensorView dense = storage_.allocate(operand(op, name).transposed(1, 2));
      // Sharp scores keep attention's share of the output large at any length.
      fill_random(dense, random, cache == &keys_ ? 3 : 1);
      *cache = dense.transposed(1, 2);
    }
  }
  fill_random(x_ = storage_.allocate(c.dtype(), {timeline_.rows, c.number("hidden")}), random);
  fresh_x_ = storage_.allocate(x_);
  const std::set<int64_t> rows = {0, random.below(timeline_.rows), random.below(timeline_.rows),
                                  timeline_.rows - 1};
  judged_rows_.assign(rows.begin(), rows.end());
}

const TensorView& LayerInputs::x(uint64_t seed) const {
  if (seed == 0) return x_;
  vary(x_, fresh_x_, seed);
  return fresh_x_;
}

WeightSource LayerInputs::weights() const {
  return [this](const Value& weight) { return weights_.at(weight.name); };
}

Finding LayerInputs::judge(uint64_t seed, const TensorView& output, Rounding rounding) {
  std::vector<reference::Matrix>& expected = expected_[{seed, rounding}];
  if (expected.empty()) {
    const int64_t past = timeline_.steps[0].first_slot;
    // The error of a row of thousands of channels varies little, so two emulations measure it.
    WalkSettings settings{output.dtype, rounding, output.width() >= 1024 ? 2U : 4U};
    settings.rank_starts = rank_starts_;
    if (past > 0 && keys_) settings.past_keys = keys_.slice(1, 0, past);
    if (past > 0 && values_) settings.past_values = values_.slice(1, 0, past);
    settings.past_states = states_;
    ReferenceWalk walk(graph_, timeline_, weights(), settings);
    walk.set(graph_.find(kLayerInput).value(), {{x(seed)}});
    std::vector<size_t> nodes(graph_.nodes.size());
    std::iota(nodes.begin(), nodes.end(), 0);
    auto needed = walk.needed_rows(nodes, judged_rows_);
    for (const size_t index : nodes) {
      walk.advance(index, needed[graph_.nodes[index].output()],
                   [&](const Piece&, const auto& members) {
                     if (index == nodes.back()) expected = members;
                   });
      walk.finish_node(index);
    }
  }

  const reference::Matrix actual = reference::load_rows(output, judged_rows_);
  SpanJudge span(output.dtype);
  for (int64_t i = 0; i < actual.rows(); ++i) span.add(expected, i, actual.row(i), judged_rows_[i]);
  const Verdict verdict = span.verdict();
  return {.passed = verdict.passed(),
          .error_over_budget = verdict.error_over_budget,
          .reason = verdict.passed() ? "" : "the layer's output: " + describe(verdict),
          .coverage = {output.rows(), actual.rows(), 0, rounding_text(rounding)}};
}

}  // namespace plumbline
