#include "harness/ops/layernorm/parts.h"

namespace plumbline {
namespace {

Op layernorm_layout(const Case& c) {
  const auto rows = [&](int64_t gap) {
    return c.has_variant("per_head")
               ? case_tensor(c, {c.number("tokens"), 3, c.number("hidden")}, gap)
               : case_rows(c, gap);
  };
  const TensorView channels = TensorView::dense(nullptr, c.dtype(), {c.number("hidden")});
  return LayerNormParams{.x = rows(16),
                         .out = rows(8),
                         .weight = c.has_variant("no_weight") ? TensorView{} : channels,
                         .bias = c.has_variant("no_bias") ? TensorView{} : channels,
                         // The probe's eps is one that nobody hard-codes.
                         .eps = c.text("input") == "tiny" ? 3e-6F : 1e-5F};
}

void fill_layernorm(const Case& c, const LayerNormParams& op, Random& random) {
  if (c.text("input") == "offset") {
    // E[x^2] - E[x]^2 cancels here. bf16 would keep none of the spread beside a larger mean.
    const float mean = c.dtype() == DType::bf16 ? 100 : 1000;
    fill_random(op.x, random, 1, [&](int64_t row, std::span<float> values) {
      for (float& value : values) value += row % 2 == 0 ? mean : -mean / 3;
    });
  } else {
    fill_rows(c, op.x, random);
  }
  fill_norm_weight(op.weight, random);
  fill_random(op.bias, random, 0.5F);
}

// tokens hidden
constexpr CaseGroup kLayerNormCases{.edges = R"(
     1    1 plain random
     5    7 plain random tiny offset
    33  768 plain random tiny huge outliers constant offset
     9 4096 no_bias random tiny huge outliers offset
     3 8200 strided random constant
     7  100 no_weight+no_bias+strided random
     9  128 per_head+strided random
     9  256 no_weight random)",
                                    .sizes = kRowSizes,
                                    .large = R"(
    66563     8 plain random
        2 66563 plain random)"};

}  // namespace

template <>
OpModule make_module<LayerNormParams>() {
  return {.summary = "LayerNorm, with an optional weight and bias",
          .always_handled = "x weight bias eps out",
          .workloads = {{.name = "layernorm",
                         .axes = axes_of({"tokens", "hidden"},
                                         {"no_bias", "no_weight", "per_head", "strided"},
                                         {"tiny", "huge", "outliers", "constant", "offset"}),
                         .layout = layernorm_layout,
                         .fill = fill_layernorm,
                         .groups = {kLayerNormCases},
                         .specimens = layernorm_specimens}},
          .flops = [](const LayerNormParams& op) { return 7 * element_count(op.x); },
          .causes = {{"norm_mean_kept", "The mean not subtracted, as in RMSNorm"}},
          .shared_causes =
              "norm_eps norm_divisor norm_weight_offset norm_weight_dropped bias_dropped "
              "term_factor ops_swapped",
          .try_causes = try_layernorm_causes,
          // A kernel that was written for both must not be handed a null pointer.
          .plugin_feature = [](const LayerNormParams& op) -> std::string_view {
            return !op.weight ? "no_weight" : !op.bias ? "no_bias" : "";
          }};
}

}  // namespace plumbline
