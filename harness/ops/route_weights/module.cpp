#include "harness/ops/top_k/router_cases.h"
#include "reference/gated_activation/activation.h"

namespace plumbline {
namespace {

Op route_weights_layout(const Case& c) {
  RouteWeightsParams op{.logits = router_logits(c),
                        .choices = per_choice(c, DType::i32, 3),
                        .weights = per_choice(c, DType::f32, 5),
                        .renormalise = !c.has_variant("over_all"),
                        .sigmoid = c.has_variant("sigmoid"),
                        .factor = c.has_variant("factor") ? 2.5F : 1,
                        .selection_bias = selection_bias(c)};
  if (c.has_variant("scaled"))
    op.expert_scales = TensorView::dense(nullptr, c.dtype(), {c.number("experts")});
  return op;
}

void fill_route_weights(const Case& c, const RouteWeightsParams& op, Random& random) {
  fill_router_logits(c, op.logits, random);
  if (op.expert_scales) fill_norm_weight(op.expert_scales, random);
  fill_selection_bias(c, op.selection_bias, random);
  reference::run(TopKParams{op.logits, op.choices, op.selection_bias, op.sigmoid});
  // The best choice need not come first.
  for (int64_t n = 0; n < op.choices.rows(); ++n) {
    int32_t* row = op.choices.as<int32_t>() + op.choices.row_offset(n);
    std::rotate(row, row + n % op.choices.width(), row + op.choices.width());
  }
}

// tokens experts top_k
constexpr CaseGroup kRouteWeightsCases{.edges = R"(
     1    1  1 plain random
    33  128  8 plain random ties negative huge
     9  128  8 over_all random negative huge
     9   33  4 scaled+strided random
    17  256  8 sigmoid+biased+factor random negative huge offset
     9   64  6 sigmoid+over_all+strided random
     5 1030 40 over_all+scaled random)",
                                       .sizes = kRouterSizes,
                                       .large = "66563 4 2 plain random"};

void weights_keep_bias(Edit& edit) {
  const auto& op = std::get<RouteWeightsParams>(edit.op);
  const reference::Request request{.tokens = edit.tokens, .detail = reference::Detail::value};
  RouteWeightsParams bare = op;
  bare.renormalise = false;
  bare.factor = 1;
  reference::Matrix weights = reference::evaluate(bare, request)[0].value +
                              token_rows(edit, "choices").unaryExpr([&](double e) {
                                return reference::load(op.selection_bias, static_cast<int64_t>(e));
                              });
  if (op.renormalise) weights.colwise() /= reference::Column(weights.rowwise().sum());
  edit.offsets = op.factor * weights - reference::evaluate(op, request)[0].value;
}

void try_route_weights_causes(Suspect& suspect, const RouteWeightsParams& op) {
  suspect.consider("router_scores",
                   op.sigmoid ? "weights from a softmax, not from sigmoids"
                              : "weights from sigmoids, not from a softmax",
                   with_scalar("sigmoid", !op.sigmoid));
  if (op.selection_bias)
    suspect.consider("router_bias", "weights that keep the selection bias", weights_keep_bias);
  if (op.factor != 1) {
    suspect.consider("expert_scale_dropped",
                     fmt::format("the routing weights without their factor of {:.6g}", op.factor),
                     with_scalar("factor", 1));
  }
  suspect.consider(
      "router_renormalisation",
      op.renormalise
          ? "weights that are not renormalised over the chosen experts"
          : "weights renormalised over the chosen experts, though the config asks for none",
      with_scalar("renormalise", !op.renormalise));
  if (op.expert_scales) {
    suspect.consider("expert_scale_dropped", "the routing weights without each expert's scale",
                     without({"expert_scales"}));
  }
}

enum class WeightsBug : uint8_t { none, maximum_kept, bias_kept, bias_taken_back };

Routine toy_route_weights(bool eager, WeightsBug bug = WeightsBug::none) {
  return [=](const RouteWeightsParams& op, int) {
    const auto step = [&](float x) { return rounded(eager ? op.logits.dtype : DType::f32, x); };
    for (int64_t n = 0; n < op.logits.rows(); ++n) {
      std::vector<float> powers = float_row(op.logits, n);
      const float top = bug == WeightsBug::maximum_kept ? 0 : std::ranges::max(powers);
      for (float& power : powers)
        power = op.sigmoid ? static_cast<float>(reference::sigmoid(power)) : std::exp(power - top);
      const float sum = op.sigmoid ? 1 : std::accumulate(powers.begin(), powers.end(), 0.0F);
      for (int64_t e = 0; op.sigmoid && e < op.selection_bias.elements(); ++e) {
        const auto bias = static_cast<float>(reference::load(op.selection_bias, e));
        if (bug == WeightsBug::bias_kept) powers[e] += bias;
        if (bug == WeightsBug::bias_taken_back) powers[e] = powers[e] + bias - bias;
      }
      const std::vector<float> choices = float_row(op.choices, n);
      std::vector<float> weights = choices;
      for (float& weight : weights) weight = step(powers[static_cast<size_t>(weight)] / sum);
      const float chosen = op.renormalise
                               ? step(std::accumulate(weights.begin(), weights.end(), 0.0F)) +
                                     (op.sigmoid ? op.kLeastSum : 0)
                               : 1;
      for (size_t j = 0; j < weights.size(); ++j) {
        weights[j] = step(step(weights[j] / chosen) * op.factor);
        if (!op.expert_scales) continue;
        const double scale = reference::load(op.expert_scales, static_cast<int64_t>(choices[j]));
        weights[j] = step(weights[j] * static_cast<float>(scale));
      }
      reference::store_row(op.weights, n, weights.data());
    }
  };
}

SpecimenSet route_weights_specimens() {
  using Params = RouteWeightsParams;
  const Routine honest = toy_route_weights(false);
  const Misreading<Params> misread{honest};
  SpecimenSet set;
  set.honest = {{"fp32", honest}, {"eager", toy_route_weights(true), kEagerRounding}};
  set.bugs = {misread({"never renormalised", "router_renormalisation"},
                      [](Params& op) { op.renormalise = false; }),
              misread({"top-k always before the softmax", "router_renormalisation"},
                      [](Params& op) { op.renormalise = true; }),
              misread({"experts' scales dropped", "expert_scale_dropped"},
                      [](Params& op) { op.expert_scales = {}; }),
              {"maximum not taken out", toy_route_weights(false, WeightsBug::maximum_kept)},
              {{"the biased score as the weight", "router_bias"},
               toy_route_weights(false, WeightsBug::bias_kept)},
              // That rounds the scores to the bias's last bit, as fp16 rounds its subnormals.
              {{"the bias added, and taken off again", "rounding"},
               toy_route_weights(false, WeightsBug::bias_taken_back)},
              misread({"a softmax for the sigmoid", "router_scores"},
                      [](Params& op) { op.sigmoid = false; }),
              misread({"routed scaling factor dropped", "expert_scale_dropped output_factor"},
                      [](Params& op) { op.factor = 1; })};
  return set;
}

}  // namespace

template <>
OpModule make_module<RouteWeightsParams>() {
  static constexpr NodeRules kNodeRules{.choices = "choices", .is_ordered_by_choices = true};
  return {.summary = "The chosen experts' weights, by softmax or sigmoid",
          .always_handled = "logits choices weights",
          .opt_in = "selection_bias sigmoid factor",
          .workloads = {{.name = "route_weights",
                         .axes = axes_of(
                             {"tokens", experts_axis(), top_k_axis()},
                             {"over_all", "scaled", "strided", "sigmoid", "biased", "factor"},
                             {"ties", "negative", "huge", "offset"}),
                         .layout = route_weights_layout,
                         .fill = fill_route_weights,
                         .groups = {kRouteWeightsCases},
                         .specimens = route_weights_specimens}},
          .flops =
              [](const RouteWeightsParams& op) {
                return 3 * element_count(op.renormalise ? op.weights : op.logits);
              },
          .causes = {{"router_renormalisation", "The softmax on the wrong side of the top-k"},
                     {"expert_scale_dropped", "No per-expert scale, or no routed scaling factor"},
                     {"router_scores", "A softmax for sigmoids, or the reverse"}},
          .shared_causes = "router_bias",
          .try_causes = try_route_weights_causes,
          .node_rules = &kNodeRules};
}

}  // namespace plumbline
