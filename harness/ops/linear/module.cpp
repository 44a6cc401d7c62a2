#include <utility>

#include "harness/graph/backward.h"
#include "harness/graph/lowering.h"
#include "harness/graph/sharding.h"
#include "harness/ops/linear/parts.h"

namespace plumbline {
namespace {

Op linear_layout(const Case& c) {
  const int64_t features = c.number("features");
  LinearParams op{.x = case_rows(c, 16),
                  .weight = TensorView::dense(nullptr, c.dtype(), {features, c.number("hidden")}),
                  .out = case_tensor(c, {c.number("tokens"), features})};
  if (c.has_variant("bias")) op.bias = TensorView::dense(nullptr, c.dtype(), {features});
  return op;
}

void fill_linear(const Case& c, const LinearParams& op, Random& random) {
  fill_rows(c, op.x, random);
  if (c.text("input") == "one_sign") {
    fill_rows(c, op.weight, random);
  } else {
    fill_matrix(op.weight, random);
  }
  fill_random(op.bias, random);
}

// tokens hidden features
constexpr CaseGroup kLinearCases{.edges = R"(
     1    8   1 plain random
     1 4096  72 bias random outliers one_sign
     3  104  37 bias+strided random
    17  576 200 plain random outliers
    70 1032  48 bias random one_sign)",
                                 .sizes = "tokens=9,1,67 hidden=200,64,2056 features=37,128",
                                 .large = R"(
        2 66568     5 plain random one_sign
        2    16 66563 plain random
    66563     8     8 plain random)"};

// The values joined along their first axis. The activations "a.q_proj" and "a.k_proj" give
// "a.q_proj+k_proj".
Value stacked_value(const Graph& graph, const std::vector<ValueId>& ids) {
  const Value& first = graph.values[ids[0]];
  Value stack{.name = first.name, .kind = first.kind, .shape = first.shape, .parts = ids};
  const size_t shared = first.kind == ValueKind::activation ? first.name.rfind('.') + 1 : 0;
  for (const ValueId id : std::span(ids).subspan(1)) {
    stack.name += "+" + graph.values[id].name.substr(shared);
    stack.shape[0] += graph.values[id].shape[0];
  }
  return stack;
}

// The projections of one input that follow each other become one.
void fuse_projections(LoweredGraph& lowered, size_t first) {
  Graph& graph = lowered.graph();
  Node fused = graph.nodes[first];
  if (fused.layer == kNoLayer) return;  // a model's heads are read apart
  std::vector<const Node*> siblings;
  for (size_t next = first; next < graph.nodes.size(); ++next) {
    const Node& node = graph.nodes[next];
    if (!node.is<LinearParams>() || node.inputs.size() != fused.inputs.size() ||
        node.input("x").value != fused.input("x").value) {
      break;
    }
    siblings.push_back(&node);
  }
  if (siblings.size() < 2) return;

  const auto stack = [&](auto&& value_of) {
    std::vector<ValueId> ids;
    ids.reserve(siblings.size());
    for (const Node* sibling : siblings) ids.push_back(value_of(*sibling));
    return graph.add(stacked_value(graph, ids));
  };
  for (Binding& input : fused.inputs) {
    if (input.operand != "x")
      input.value = stack([&](const Node& node) { return node.input(input.operand).value; });
  }
  const ValueId output = fused.outputs[0].value =
      stack([](const Node& node) { return node.output(); });
  if (!lowered.replace(first, siblings.size(), fused)) return;
  int64_t column = 0;
  for (const ValueId part : graph.values[output].parts) {
    graph.values[part].parent = output;
    graph.values[part].first_column = std::exchange(column, column + graph.values[part].features());
  }
}

void differentiate_linear(Differentiator& pass, const Node& node) {
  std::vector outputs = {pass.gradient("dx", "x"), pass.gradient("dweight", "weight")};
  if (node.has_input("bias")) outputs.push_back(pass.gradient("dbias", "bias"));
  pass.emit(LinearBackwardParams{}, {pass.saved("x"), pass.saved("weight"), pass.incoming("dout")},
            outputs);
}

bool split_depth_of_linear(SplitBlock& block, const Node& node) {
  const Node* source = block.graph.producer(node.input("x").value);
  return source != nullptr && source->rules().deal_output != nullptr &&
         source->rules().deal_output(block, *source) &&
         block.split(node, {"weight"}, {1, block.summed}) &&
         block.split(node, {"x"}, {0, block.summed});
}

constexpr NodeRules kLinearRules{.is_projection = true,
                                 .fuse = fuse_projections,
                                 .differentiate = differentiate_linear,
                                 .ends_block = split_depth_of_linear,
                                 .split_as_output = {"weight", "bias"},
                                 .output_bias = "bias"};

}  // namespace

template <>
OpModule make_module<LinearParams>() {
  return {.summary = "A projection",
          .always_handled = "x weight out",
          .workloads = {{.name = "linear",
                         .axes = axes_of({"tokens", "hidden", "features"}, {"bias", "strided"},
                                         {"outliers", "one_sign"}),
                         .layout = linear_layout,
                         .fill = fill_linear,
                         .groups = {kLinearCases},
                         .specimens = linear_specimens}},
          .flops =
              [](const LinearParams& op) {
                return 2 * element_count(op.out) * static_cast<double>(op.x.width());
              },
          .causes = {{"bias_dropped", "No bias"},
                     {"weight_transposed", "A weight in the other layout"},
                     {"projections_swapped", "The neighbouring projection's weight"},
                     {"bias_on_every_rank", "The bias added by every rank"}},
          .shared_causes =
              "gate_up_swapped all_reduce_dropped rank_missing all_reduce_averaged term_factor "
              "sum_cut_short",
          .try_causes = try_linear_causes,
          .node_rules = &kLinearRules};
}

}  // namespace plumbline
