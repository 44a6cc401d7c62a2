#include "harness/graph/backward.h"
#include "harness/graph/sharding.h"
#include "harness/ops/op_kit.h"
#include "harness/ops/scale/adapter_scale.h"

namespace plumbline {
namespace {

Op scale_layout(const Case& c) {
  // Gemma 3's sqrt(1152), which bf16 does not hold.
  ScaleParams op{.x = case_rows(c, 16), .out = case_rows(c), .factor = 33.941125F};
  if (c.has_variant("weight") || c.has_variant("scalar")) {
    op.weight =
        TensorView::dense(nullptr, c.dtype(), {c.has_variant("weight") ? c.number("hidden") : 1});
  }
  if (c.has_variant("softcap")) op.softcap = 30;
  return op;
}

void fill_scale(const Case& c, const Op& op, Random& random) {
  fill_rows(c, operand(op, "x"), random);
  fill_norm_weight(operand(op, "weight"), random);
}

// tokens hidden
constexpr CaseGroup kScaleCases{.edges = R"(
    1    1 plain random
    9 1000 plain random
    5  333 weight+strided random
    7  264 scalar random
    5 1000 softcap random tiny extreme
    3   77 weight+softcap random)",
                                .sizes = kRowSizes,
                                .alternatives = "weight scalar"};

void try_adapter_causes(Suspect& suspect, const ScaleParams& op, const AdapterScale& origin) {
  suspect.consider("adapter_ignored", "the projection without the adapter " + origin.adapter,
                   with_scalar("factor", 0));
  suspect.fit(
      "adapter_scale",
      fmt::format("an adapter's term times {{}}, where {} gives {:.6g}", origin.formula, op.factor),
      {.low = 1e-4, .high = 1e4}, setting("factor"));
}

void try_scale_causes(Suspect& suspect, const ScaleParams& op) {
  if (const auto* adapter = std::any_cast<AdapterScale>(&suspect.origin))
    return try_adapter_causes(suspect, op, *adapter);
  const auto scale_of = [](Edit& edit) -> ScaleParams& { return std::get<ScaleParams>(edit.op); };
  if (op.softcap > 0) {
    suspect.consider("softcap_ignored", "the values without their soft-cap",
                     with_scalar("softcap", 0));
    suspect.consider("ops_swapped", "the soft-cap applied before the factor", [&](Edit& edit) {
      scale_of(edit).softcap *= std::abs(scale_of(edit).factor);
    });
  }
  if (op.weight) {
    suspect.consider("scale_dropped", "the values without their learned scale",
                     without({"weight"}));
  }
  if (op.factor == 1) return;
  suspect.consider("scale_dropped",
                   fmt::format("the values without their factor of {:.6g}", op.factor),
                   with_scalar("factor", 1));
  suspect.fit("scale_factor", fmt::format("a factor of {{}}, not {:.6g}", op.factor),
              {.low = 1e-4, .high = 1e4}, setting("factor"));
}

Routine toy_scale(bool eager) {
  return [eager](const ScaleParams& op, int) {
    const auto step = [&](float x) { return rounded(eager ? op.x.dtype : DType::f32, x); };
    const std::vector<float> weight = op.weight ? float_row(op.weight, 0) : std::vector{1.0F};
    for (int64_t row = 0; row < op.out.rows(); ++row) {
      std::vector<float> x = float_row(op.x, row);
      for (size_t i = 0; i < x.size(); ++i) {
        x[i] = step(x[i] * weight[i % weight.size()]) * step(op.factor);
        if (op.softcap > 0) x[i] = op.softcap * step(std::tanh(step(step(x[i]) / op.softcap)));
      }
      reference::store_row(op.out, row, x.data());
    }
  };
}

SpecimenSet scale_specimens() {
  using Params = ScaleParams;
  const Routine honest = toy_scale(false);
  const Misreading<Params> misread{honest};
  SpecimenSet set;
  set.honest = {{"fused", honest}, {"eager", toy_scale(true), kEagerRounding}};
  set.bugs = {misread({"soft-cap ignored", "softcap_ignored"}, [](Params& op) { op.softcap = 0; }),
              misread({"first weight for all", "channel_factor"},
                      [](Params& op) {
                        if (op.weight) op.weight = op.weight.slice(0, 0, 1);
                      }),
              misread({"factor in bf16, undeclared", "scale_factor output_factor rounding"},
                      [](Params& op) { op.factor = rounded(DType::bf16, op.factor); })};
  add_output_bugs(set);
  return set;
}

bool split_scale(SplitBlock& block, const Node& node, const Split& wanted) {
  const bool uniform = !node.has_input("weight") || block.features(node.input("weight")) == 1;
  return block.split(node, {"x"}, wanted) && (uniform || block.split(node, {"weight"}, wanted));
}

void differentiate_scale(Differentiator& pass, const Node& node) {
  if (node.has_input("weight")) pass.refuse("the op scale with a weight");
  const auto& op = std::get<ScaleParams>(node.op);
  if (op.softcap == 0 && !pass.value_of("x").recordable) return pass.defer_factor("x", op.factor);
  pass.emit(ScaleBackwardParams{.factor = op.factor, .softcap = op.softcap},
            {pass.saved("x"), pass.incoming("dout")}, {pass.gradient("dx", "x")});
}

constexpr NodeRules kScaleRules{.wide_input = WideInput::passed_on,
                                .differentiate = differentiate_scale,
                                .split_output = split_scale};

}  // namespace

template <>
OpModule make_module<ScaleParams>() {
  return {
      .summary = "A factor, weight and soft-cap",
      .always_handled = "x factor out",
      .workloads = {{.name = "scale",
                     .axes =
                         axes_of({"tokens", "hidden"}, {"weight", "scalar", "softcap", "strided"},
                                 {"tiny", "extreme"}),
                     .layout = scale_layout,
                     .fill = fill_scale,
                     .groups = {kScaleCases},
                     .specimens = scale_specimens}},
      .flops =
          [](const ScaleParams& op) { return (op.softcap > 0 ? 6 : 2) * element_count(op.out); },
      .causes = {{"scale_dropped", "No embedding scale, layer scalar or the like"},
                 {"scale_factor", "Another factor"},
                 {"adapter_ignored", "A LoRA adapter left out"},
                 {"adapter_scale", "A LoRA adapter with another alpha over rank"}},
      .shared_causes = "softcap_ignored ops_swapped",
      .try_causes = try_scale_causes,
      .node_rules = &kScaleRules};
}

}  // namespace plumbline
