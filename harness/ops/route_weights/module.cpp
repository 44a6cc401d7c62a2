#include "harness/ops/top_k/router_cases.h"

namespace plumbline {
namespace {

Op route_weights_layout(const Case& c) {
  RouteWeightsParams op{.logits = router_logits(c),
                        .choices = per_choice(c, DType::i32, 3),
                        .weights = per_choice(c, DType::f32, 5),
                        .renormalise = !c.has_variant("over_all")};
  if (c.has_variant("scaled"))
    op.expert_scales = TensorView::dense(nullptr, c.dtype(), {c.number("experts")});
  return op;
}

void fill_route_weights(const Case& c, const RouteWeightsParams& op, Random& random) {
  fill_router_logits(c, op.logits, random);
  if (op.expert_scales) fill_norm_weight(op.expert_scales, random);
  reference::run(TopKParams{op.logits, op.choices});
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
     5 1030 40 over_all+scaled random)",
                                       .sizes = kRouterSizes,
                                       .large = "66563 4 2 plain random"};

void try_route_weights_causes(Suspect& suspect, const RouteWeightsParams& op) {
  suspect.consider("router_renormalisation",
                   op.renormalise
                       ? "a softmax over all experts, not renormalised over the chosen ones"
                       : "a softmax over the chosen experts, though the config asks for all",
                   with_scalar("renormalise", !op.renormalise));
  if (op.expert_scales) {
    suspect.consider("expert_scale_dropped", "the routing weights without each expert's scale",
                     without({"expert_scales"}));
  }
}

Routine toy_route_weights(bool eager, bool takes_out_maximum = true) {
  return [=](const RouteWeightsParams& op, int) {
    const auto step = [&](float x) { return rounded(eager ? op.logits.dtype : DType::f32, x); };
    for (int64_t n = 0; n < op.logits.rows(); ++n) {
      std::vector<float> powers = float_row(op.logits, n);
      const float top = takes_out_maximum ? std::ranges::max(powers) : 0;
      for (float& power : powers) power = std::exp(power - top);
      const float sum = std::accumulate(powers.begin(), powers.end(), 0.0F);
      const std::vector<float> choices = float_row(op.choices, n);
      std::vector<float> weights = choices;
      for (float& weight : weights) weight = step(powers[static_cast<size_t>(weight)] / sum);
      const float chosen =
          op.renormalise ? step(std::accumulate(weights.begin(), weights.end(), 0.0F)) : 1;
      for (size_t j = 0; j < weights.size(); ++j) {
        weights[j] = step(weights[j] / chosen);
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
              {"maximum not taken out", toy_route_weights(false, false)}};
  return set;
}

}  // namespace

template <>
OpModule make_module<RouteWeightsParams>() {
  static constexpr NodeRules kNodeRules{.choices = "choices", .is_ordered_by_choices = true};
  return {.summary = "The softmax over the chosen experts",
          .always_handled = "logits choices weights",
          .workloads = {{.name = "route_weights",
                         .axes = axes_of({"tokens", experts_axis(), top_k_axis()},
                                         {"over_all", "scaled", "strided"},
                                         {"ties", "negative", "huge"}),
                         .layout = route_weights_layout,
                         .fill = fill_route_weights,
                         .groups = {kRouteWeightsCases},
                         .specimens = route_weights_specimens}},
          .flops =
              [](const RouteWeightsParams& op) {
                return 3 * element_count(op.renormalise ? op.weights : op.logits);
              },
          .causes = {{"router_renormalisation", "The softmax on the wrong side of the top-k"},
                     {"expert_scale_dropped", "No per-expert scale"}},
          .try_causes = try_route_weights_causes,
          .node_rules = &kNodeRules};
}

}  // namespace plumbline
