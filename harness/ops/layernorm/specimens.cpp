#include "harness/ops/layernorm/parts.h"

namespace plumbline {
namespace {

enum class LayerNormStyle : uint8_t {
  two_pass,
  eager,
  welford,
  difference_of_moments,
  unbiased,
  eps_outside_root,
  mean_kept,
  bias_before_weight
};

float mean_in_lanes(const std::vector<float>& x, const auto& term) {
  std::array<float, 16> lanes{};
  for (size_t i = 0; i < x.size(); ++i) lanes[i % lanes.size()] += term(x[i]);
  return std::accumulate(lanes.begin(), lanes.end(), 0.0F) / static_cast<float>(x.size());
}

std::pair<float, float> mean_and_variance(const std::vector<float>& x, LayerNormStyle style) {
  using enum LayerNormStyle;
  const auto count = static_cast<float>(x.size());
  float mean = 0;
  if (style == welford) {
    float seen = 0, squares = 0;
    for (const float value : x) {
      const float step = value - mean;
      mean += step / ++seen;
      squares += step * (value - mean);
    }
    return {mean, squares / count};
  }
  if (style != mean_kept) mean = mean_in_lanes(x, [](float y) { return y; });
  if (style == difference_of_moments)
    return {mean, std::max(mean_in_lanes(x, [](float y) { return y * y; }) - mean * mean, 0.0F)};
  const float variance = mean_in_lanes(x, [&](float y) { return (y - mean) * (y - mean); });
  return {mean, style == unbiased && count > 1 ? variance * count / (count - 1) : variance};
}

Routine toy_layernorm(LayerNormStyle style) {
  return [style](const LayerNormParams& op, int) {
    using enum LayerNormStyle;
    const auto step = [&](float y) { return style == eager ? rounded(op.x.dtype, y) : y; };
    const auto channels = [&](const TensorView& given, float otherwise) {
      return given ? float_row(given, 0) : std::vector<float>(op.x.width(), otherwise);
    };
    const std::vector<float> weight = channels(op.weight, 1), bias = channels(op.bias, 0);
    for (int64_t row = 0; row < op.x.rows(); ++row) {
      std::vector<float> x = float_row(op.x, row);
      const auto [mean, variance] = mean_and_variance(x, style);
      const float factor = 1 / (style == eps_outside_root ? std::sqrt(variance) + op.eps
                                                          : std::sqrt(variance + op.eps));
      for (size_t i = 0; i < x.size(); ++i) {
        const float n = step((x[i] - mean) * factor);
        x[i] =
            style == bias_before_weight ? (n + bias[i]) * weight[i] : step(n * weight[i]) + bias[i];
      }
      reference::store_row(op.out, row, x.data());
    }
  };
}

}  // namespace

SpecimenSet layernorm_specimens() {
  using Params = LayerNormParams;
  using enum LayerNormStyle;
  const Routine honest = toy_layernorm(two_pass);
  const Misreading<Params> misread{honest};
  SpecimenSet set;
  set.honest = {{"two passes", honest},
                {"eager", toy_layernorm(eager), kEagerRounding},
                {"Welford", toy_layernorm(welford), Rounding::none}};
  set.bugs = {
      misread({"eps hard-coded as 1e-5", "norm_eps"}, [](Params& op) { op.eps = 1e-5F; }),
      misread({"eps hard-coded as 1e-12", "norm_eps"}, [](Params& op) { op.eps = 1e-12F; }),
      {{"eps outside the root", "ops_swapped row_factor"}, toy_layernorm(eps_outside_root)},
      {{"variance as E[x^2] - E[x]^2", "rounding row_factor output_factor"},
       toy_layernorm(difference_of_moments)},
      {{"unbiased variance", "norm_divisor output_factor row_factor"}, toy_layernorm(unbiased)},
      {{"mean not subtracted", "norm_mean_kept"}, toy_layernorm(mean_kept)},
      {{"bias before the weight", "ops_swapped"}, toy_layernorm(bias_before_weight)},
      misread({"bias ignored", "bias_dropped term_factor"}, [](Params& op) { op.bias = {}; }),
      misread({"weight ignored", "norm_weight_dropped"}, [](Params& op) { op.weight = {}; }),
      misread("last row left stale",
              [](Params& op) { op.x.shape[0] -= op.x.shape[0] > 1 ? 1 : 0; }),
  };
  add_output_bugs(set);
  return set;
}

}  // namespace plumbline
