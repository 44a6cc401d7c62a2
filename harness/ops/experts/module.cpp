#include "harness/formats/format_module.h"
#include "harness/graph/sharding.h"
#include "harness/ops/experts/parts.h"
#include "harness/ops/gated_activation/activations.h"
#include "harness/ops/linear/parts.h"
#include "harness/ops/top_k/router_cases.h"

namespace plumbline {
namespace {

Op experts_layout(const Case& c) {
  const int64_t experts = c.number("experts");
  const int64_t hidden = c.number("hidden");
  const int64_t inner = c.number("expert_intermediate");
  if (c.has_variant("mxfp4") && c.has("weights"))
    throw InputError("the variant mxfp4 names the format, so it takes no weights axis");
  const WeightFormat& format = c.has_variant("mxfp4") ? kMxfp4 : weight_format_of(c);
  if (hidden % format.block_values != 0 || inner % format.block_values != 0) {
    throw InputError(fmt::format("{} needs hidden and expert_intermediate to be multiples of {}",
                                 format.name, format.block_values));
  }
  ExpertsParams op{.x = case_tensor(c, {c.number("tokens"), hidden}, 16),
                   .out = case_tensor(c, {c.number("tokens"), hidden}),
                   .choices = per_choice(c, DType::i32, 3),
                   .weights = per_choice(c, DType::f32, 5),
                   .activation = activation_of(c),
                   .interleaved = c.has_variant("interleaved")};
  const Weight gate_ups = case_weight(c, format, {experts, 2 * inner, hidden});
  const Weight downs = case_weight(c, format, {experts, hidden, inner});
  Op named = op;
  for (const auto& [suffix, part] : kWeightParts) {
    operand(named, "gate_up" + std::string(suffix)) = gate_ups.*part;
    operand(named, "down" + std::string(suffix)) = downs.*part;
  }
  op = std::get<ExpertsParams>(named);
  // Kernels that are older than the formats' numbers know MXFP4 by its scales.
  if (format.id != kMxfp4.id) op.gate_up_format = op.down_format = format.id;
  if (c.has_variant("bias")) {
    op.gate_up_bias = case_tensor(c, {experts, 2 * inner});
    op.down_bias = case_tensor(c, {experts, hidden});
  }
  if (c.has_variant("clamped")) {
    op.limit = 7;
    op.alpha = 1.702F;
    op.up_offset = 1;
  }
  return op;
}

void fill_experts(const Case& c, const ExpertsParams& op, Random& random) {
  const std::string& probe = c.text("input");
  // Past the clamps, and into both tails of the activation.
  fill_random(op.x, random, probe == "large" ? 6 : 1, [&](int64_t, std::span<float> values) {
    if (probe == "outliers") add_outliers(values, 20);
  });
  const int64_t count = op.choices.width();
  fill_random(op.weights, random, 1, [&](int64_t, std::span<float> values) {
    for (float& value : values) value = std::exp(value / 2) / static_cast<float>(count);
  });
  // When crowded, every token takes the last experts, which overflows any fixed capacity.
  std::vector<int32_t> pool(probe == "crowded" ? count : op.down.shape[0]);
  std::iota(pool.begin(), pool.end(), op.down.shape[0] - std::ssize(pool));
  for (int64_t n = 0; n < op.choices.rows(); ++n) {
    for (int64_t j = 0; j < count; ++j) {
      std::swap(pool[j], pool[j + random.below(std::ssize(pool) - j)]);
      op.choices.as<int32_t>()[op.choices.row_offset(n) + j] = pool[j];
    }
  }
  for (const Weight& stack : {op.gate_ups(), op.downs()})
    module_of(*stack.format).fill(stack, random);
  fill_random(op.gate_up_bias, random, 0.5F);
  fill_random(op.down_bias, random, 0.5F);
}

// tokens hidden expert_intermediate experts top_k
constexpr CaseGroup kExpertsCases{
    .edges = R"(
      1   1   1  1 1 plain random
      1 256  96  9 4 plain random large outliers
      5  77  35  6 3 bias+strided+gelu_erf random
      7   8   4  3 2 relu+interleaved random
     14  40  24  3 2 gelu_tanh random
     15  64  32  2 2 bias+interleaved+clamped large
     17 200  24  2 1 plain random
    130  16   8 12 2 plain crowded
      1 160  96  6 4 mxfp4+bias+interleaved+clamped large
     14  96  32  3 2 mxfp4+strided random
      2 256 256  2 2 plain weights=q4_k random
      3  96  32  3 2 bias+strided weights=q5_0 random
      3 136  64  3 2 plain weights=fp8_block random
      3  64  32  3 2 interleaved weights=gptq random)",
    .sizes = "tokens=5,1,40 hidden=64,96 expert_intermediate=32,96 experts/top_k=4/2,9/1,3/3",
    .large = R"(
     1030 8 8   4 2 plain random crowded
    33795 8 8   3 2 plain random
       40 8 8 300 4 plain random)",
    .alternatives = kOtherActivations,
    .probes = "clamped=large"};

// Only the experts that some token takes are read.
void count_experts_work(const ExpertsParams& op, Work& work) {
  const auto experts = static_cast<double>(op.down.shape[0]);
  double unread = std::pow(1 - static_cast<double>(op.choices.width()) / experts, op.x.rows());
  if (op.choices.data != nullptr) {
    const reference::Matrix choices = reference::load_all(op.choices);
    unread =
        1 - static_cast<double>(std::set(choices.data(), choices.data() + choices.size()).size()) /
                experts;
  }
  ExpertsParams::tensors(op, [&](std::string_view, const TensorView& view, Role role) {
    if (role == Role::weight) work.bytes_read -= unread * size_in_bytes(view);
  });
  work.flops = 6 * element_count(op.choices) * static_cast<double>(op.x.width() * op.inner());
}

// A block in one op. Every rank has some inner channels of every expert.
bool ends_block_of_experts(SplitBlock& block, const Node& node) {
  const auto layout = [&](ValueId id) { return block.graph.values[id].layout(1, DType::f32); };
  const auto op = std::get<ExpertsParams>(bind(node, 1, layout));
  const int64_t unit = op.downs().format->block_values;
  if (op.inner() / unit < block.ranks) return false;
  const Runs units = dealt_channels(op.inner() / unit, block.ranks);
  block.summed = scaled(units, unit);
  const Split rows = op.interleaved ? Split{1, scaled(block.summed, 2)} : Split{1, block.summed, 2};
  return block.split(node, {"gate_up", "gate_up_scales", "gate_up_bias"}, rows) &&
         block.split(node, {"down", "down_scales"}, {2, units});
}

std::vector<int64_t> stored_gates_and_ups(const Op& any, std::string_view operand) {
  const auto& op = std::get<ExpertsParams>(any);
  std::vector<int64_t> rows;
  for (int64_t i = 0; operand.starts_with("gate_up") && i < 2 * op.inner(); ++i)
    rows.push_back(i < op.inner() ? op.gate_row(i) : op.up_row(i - op.inner()));
  return rows;
}

std::vector<Rounding> experts_fittings(const ExpertsParams& op, Rounding declared) {
  std::vector<Rounding> fittings = product_fittings(declared);
  if (op.activation != Activation::gelu_tanh || !has(declared, Rounding::activation_table))
    return fittings;
  for (const Rounding plain : product_fittings(declared))
    fittings.push_back(plain | Rounding::activation_table);
  return fittings;
}

constexpr NodeRules kExpertsRules{.choices = "choices",
                                  .ends_block = ends_block_of_experts,
                                  .output_bias = "down_bias",
                                  .storage_scalars = "interleaved",
                                  .stored_channels = stored_gates_and_ups};

}  // namespace

template <>
OpModule make_module<ExpertsParams>() {
  const AxisSpec inner{.name = "expert_intermediate",
                       .help = "channels inside an expert",
                       .fallback = 768,
                       .max = 1 << 20,
                       .cramped = 4,
                       .roomy = 32};
  return {.summary = "The weighted sum of gated MLPs",
          .always_handled =
              "x choices weights gate_up down out gate_up_zeros gate_up_groups gate_up_factors "
              "down_zeros down_groups down_factors gate_up_format down_format",
          .reads_part_of_weights = true,
          .workloads = {{.name = "experts",
                         .axes = axes_of({"tokens", "hidden", inner, experts_axis(), top_k_axis(),
                                          weights_axis()},
                                         {"mxfp4", "bias", "interleaved", "clamped", "gelu_tanh",
                                          "gelu_erf", "relu", "strided"},
                                         {"large", "outliers", "crowded"}),
                         .layout = experts_layout,
                         .fill = fill_experts,
                         .varied = {"x"},
                         .groups = {kExpertsCases},
                         .groups_for =
                             [](const std::vector<Case>&) {
                               return std::vector{TopKParams::kName, RouteWeightsParams::kName,
                                                  ExpertsParams::kName};
                             },
                         .specimens = experts_specimens}},
          .count_work = count_experts_work,
          .fitted_points = kProductRounding | Rounding::activation_table,
          .fittings = experts_fittings,
          .causes = {{"router_weights_ignored", "No routing weights"},
                     {"router_weights_order", "Experts sorted, but not their weights"},
                     {"expert_dropped", "Some of a token's experts left out"},
                     {"term_unweighted", "The down bias without the routing weight"},
                     {"gate_up_interleaving", "Alternating rows read as halves, or the reverse"},
                     {"clamp_ignored", "No clamp on gate and up"}},
          .shared_causes =
              "gate_up_swapped weight_transposed activation bias_dropped decoding_table "
              "all_reduce_dropped term_factor",
          .try_causes = try_experts_causes,
          .node_rules = &kExpertsRules};
}

}  // namespace plumbline
