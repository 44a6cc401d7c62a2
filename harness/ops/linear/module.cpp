#include <utility>

#include "harness/formats/format_module.h"
#include "harness/graph/backward.h"
#include "harness/graph/lowering.h"
#include "harness/graph/sharding.h"
#include "harness/ops/linear/parts.h"
#include "reference/linear/operands.h"

namespace plumbline {
namespace {

Op linear_layout(const Case& c) {
  const int64_t features = c.number("features");
  LinearParams op{.x = case_rows(c, 16),
                  .weight = TensorView::dense(nullptr, c.dtype(), {features, c.number("hidden")}),
                  .out = case_tensor(c, {c.number("tokens"), features})};
  if (const WeightFormat& format = weight_format_of(c); format.id != kDense.id)
    op.set_matrix(case_weight(c, format, {features, c.number("hidden")}));
  if (c.has_variant("bias")) op.bias = TensorView::dense(nullptr, c.dtype(), {features});
  return op;
}

void fill_linear(const Case& c, const LinearParams& op, Random& random) {
  fill_rows(c, op.x, random);
  const Weight weight = op.matrix();
  if (c.text("input") == "one_sign" && weight.is_dense()) {
    fill_rows(c, op.weight, random);
  } else {
    module_of(*weight.format).fill(weight, random);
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

// The tuned kernels take chunks of 256 values, slabs of 1024, panels of 16 rows and tiles of four
// tokens. The suite adds a few cases in every format.
constexpr CaseGroup kQuantisedCases{.name = "quantised_linear", .edges = R"(
     1  576  37 bias+strided weights=q4_0 random outliers
     9 1312  19 plain weights=q4_0 random one_sign
     3  288  40 plain weights=q8_0 random one_sign
     6 1056  33 bias weights=q8_0 random outliers
     2   64   5 plain weights=q8_0 random
     2  352  21 plain weights=q5_0 random
     5  352  21 strided weights=q5_0 one_sign
     1  768  70 plain weights=q4_k random one_sign
     7 1280  24 bias+strided weights=q4_k random outliers
     2  512  23 bias weights=q6_k random one_sign
    13 1280  17 plain weights=q6_k random outliers
     2  320 136 bias+strided weights=fp8_block random
    14  264 130 plain weights=fp8_block random
     3  256  16 plain weights=fp8_tensor random
     1  104   9 plain weights=fp8_channel random
     3  384  16 plain weights=fp8_group random
     3  200  16 bias weights=int8 random
     3   96   9 plain weights=q4_1 random
     3   96   9 plain weights=q5_1 random
     3  512   9 plain weights=q2_k random
     3  512   9 plain weights=q3_k random
     3  512   9 plain weights=q5_k random
     3   96   9 plain weights=iq4_nl random
     3  512   9 plain weights=iq4_xs random
     3   96   9 plain weights=mxfp4 random
     3   96   9 strided weights=mxfp4_gguf random
     3   96   9 strided weights=nvfp4 random
     3  384  24 strided weights=gptq random
     3  256   8 plain weights=gptq8 random
     3  384  24 bias weights=awq random
     3  384   9 plain weights=int4_packed random
     3  256   9 plain weights=int8_packed random)"};

std::vector<Rounding> linear_fittings(const LinearParams& op, Rounding declared) {
  if (!has(declared, Rounding::input_by_weight)) return product_fittings(declared);
  const Weight weight = op.matrix();
  const Rounding own = reference::input_rounding_for(weight);
  // On a GPU, ggml quantises the input of every block format by 32 values.
  const Rounding on_gpu = Rounding::input_q8_0 | Rounding::input_int8_block |
                          (own == Rounding::input_q8_k ? Rounding::input_q8_1 : Rounding::none);
  const bool has_blocks = !weight.is_dense() && own != Rounding::none;
  return product_fittings(
      (declared & ~Rounding::input_by_weight) | (has_blocks ? on_gpu : Rounding::none), own);
}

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
// By the rows of a weight that is one tensor.
void split_projection(LoweredGraph& lowered, size_t index) {
  constexpr int64_t kLeastRows = 192;  // whole tiles of any kernel
  const Node& node = lowered.graph().nodes[index];
  const TensorView weight = lowered.layout(node.input("weight").value);
  const int64_t rows = lowered.graph().output_of(node).features();
  if (node.inputs.size() > (node.has_input("bias") ? 3U : 2U) || weight.shape[0] != rows) return;
  const int64_t run = lowered.shape().most_weight_bytes / (weight.span_bytes() / rows);
  lowered.split(index, rows, std::max<int64_t>(run / kLeastRows, 1) * kLeastRows,
                [](Node& part, int64_t first, int64_t count) {
                  for (Binding& input : part.inputs) {
                    if (input.operand != "x")
                      std::tie(input.first_row, input.rows) = std::pair(first, count);
                  }
                  std::tie(part.outputs[0].first_column, part.outputs[0].columns) =
                      std::pair(first, count);
                });
}

void fuse_projections(LoweredGraph& lowered, size_t first) {
  if (lowered.shape().most_weight_bytes > 0) return split_projection(lowered, first);
  Graph& graph = lowered.graph();
  Node fused = graph.nodes[first];
  if (fused.layer == kNoLayer) return;  // a model's heads are read apart
  // Joining quantised weights would copy them out of their mapped file.
  const auto is_dense = [&](const Node& node) {
    return node.is<LinearParams>() && !graph.values[node.input("weight").value].is_packed();
  };
  std::vector<const Node*> siblings;
  for (size_t next = first; next < graph.nodes.size(); ++next) {
    const Node& node = graph.nodes[next];
    if (!is_dense(node) || node.inputs.size() != fused.inputs.size() ||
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
  if (std::get<LinearParams>(node.op).weight_format != kDense.id) pass.refuse("quantised weights");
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

std::vector<Rounding> product_fittings(Rounding declared, Rounding likeliest) {
  std::vector<Rounding> inputs;
  if (likeliest != Rounding::none) inputs = {likeliest, Rounding::none};
  for (const auto& [name, point] : kRoundingPoints) {
    if (has(declared & kInputRounding, point)) inputs.push_back(point);
  }
  inputs.push_back(Rounding::none);
  std::vector<Rounding> fittings;
  for (const Rounding sums : {Rounding::none, declared & Rounding::fp16_accumulator}) {
    for (const Rounding weights : {declared & Rounding::weight_int8, Rounding::none}) {
      for (const Rounding input : inputs) fittings.push_back(input | weights | sums);
    }
  }
  return fittings;
}

template <>
OpModule make_module<LinearParams>() {
  return {.summary = "A projection",
          .always_handled =
              "x weight out weight_scales weight_zeros weight_groups weight_factors weight_format",
          .workloads = {{.name = "linear",
                         .axes = axes_of({"tokens", "hidden", "features", weights_axis()},
                                         {"bias", "strided"}, {"outliers", "one_sign"}),
                         .layout = linear_layout,
                         .fill = fill_linear,
                         .groups = {kLinearCases, kQuantisedCases},
                         .groups_for =
                             [](const std::vector<Case>&) {
                               return std::vector{LinearParams::kName, kQuantisedCases.name};
                             },
                         .specimens = linear_specimens}},
          .flops =
              [](const LinearParams& op) {
                return 2 * element_count(op.out) * static_cast<double>(op.x.width());
              },
          .fitted_points = kProductRounding,
          .fittings = linear_fittings,
          .idle_points =
              [](const LinearParams& op) {
                using enum Rounding;
                return kEagerRounding & ~(op.bias ? before_bias : none) &
                       ~(op.matrix().is_dense() ? none : dequantised | scale_steps);
              },
          .causes = {{"bias_dropped", "No bias"},
                     {"nibble_order", "A quantised weight's codes unpacked in another order"},
                     {"zero_point", "Another zero point, or its offsets left out or negated"},
                     {"scale_index", "Another group's or row's scale, or the scales transposed"},
                     {"group_size", "Another number of values to a scale"},
                     {"scale_overflow", "Scales that saturate, or lose their sign"},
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
