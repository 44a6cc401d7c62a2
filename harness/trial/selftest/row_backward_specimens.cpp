#include <cmath>
#include <numeric>

#include "harness/trial/selftest/specimen.h"
#include "reference/storage.h"

namespace plumbline {
namespace {

enum class NormGradientStyle : uint8_t {
  fused,
  eager,
  no_own_term,
  weight_after_mean,
  dweight_unnormalised,
  dweight_in_16_bits,
  dweight_without_last_row,
};

void toy_norm_gradients(const RmsNormBackwardParams& op, NormGradientStyle style) {
  using Style = NormGradientStyle;
  const auto step = [&](float x) { return style == Style::eager ? rounded(op.x.dtype, x) : x; };
  const DType sums = style == Style::dweight_in_16_bits ? sixteen_bits(op.x.dtype) : DType::f32;
  const auto width = static_cast<float>(op.x.width());
  const std::vector<float> weight = float_row(op.weight, 0);
  std::vector<float> dweight(weight.size());
  for (int64_t row = 0; row < op.x.rows(); ++row) {
    const std::vector<float> x = float_row(op.x, row);
    const std::vector<float> dout = float_row(op.dout, row);
    const float factor =
        1 / std::sqrt(std::inner_product(x.begin(), x.end(), x.begin(), 0.0F) / width + op.eps);
    const bool counted = style != Style::dweight_without_last_row || row + 1 < op.x.rows();
    std::vector<float> g(x.size());
    float mean = 0;
    for (size_t i = 0; i < x.size(); ++i) {
      g[i] = step(dout[i] * (op.weight_offset + weight[i]));
      mean += (style == Style::weight_after_mean ? dout[i] : g[i]) * x[i] * factor;
      const float n = style == Style::dweight_unnormalised ? x[i] : step(x[i] * factor);
      if (counted) dweight[i] = rounded(sums, dweight[i] + step(dout[i] * n));
    }
    mean = style == Style::no_own_term ? 0 : mean / width;
    std::vector<float> dx = op.dsum ? float_row(op.dsum, row) : std::vector<float>(x.size());
    for (size_t i = 0; i < x.size(); ++i) {
      const float own = factor * (g[i] - x[i] * factor * mean);
      dx[i] += op.dsum ? step(own) : own;
    }
    reference::store_row(op.dx, row, dx.data());
  }
  reference::store_row(op.dweight, 0, dweight.data());
}

Routine toy_rmsnorm_backward(NormGradientStyle style) {
  return [style](const Op& op, int) {
    toy_norm_gradients(std::get<RmsNormBackwardParams>(op), style);
  };
}

// A forward RoPE routine, with its frequencies multiplied by `direction`.
Routine turned(const Routine& forward, float direction) {
  return [=](const Op& op, int call) {
    RopeParams mirrored = std::get<RopeBackwardParams>(op).mirrored();
    std::vector<float> inv_freq = float_row(mirrored.inv_freq, 0);
    for (float& frequency : inv_freq) frequency *= direction;
    mirrored.inv_freq.data = inv_freq.data();
    forward(mirrored, call);
  };
}

}  // namespace

SpecimenSet rope_backward_specimens() {
  using Params = RopeBackwardParams;
  const SpecimenSet forward = rope_specimens();
  SpecimenSet set{{"rope_backward"}};
  for (const Specimen& kernel : forward.honest)
    set.honest.push_back({kernel.name, turned(kernel.run, -1), kernel.rounding});
  const auto misread = [&](const char* name, void (*edit)(Params&, HostTensors&)) {
    return Specimen{name, misreading(set.honest[0].run, edit)};
  };
  set.bugs = {
      {"turned the same way as the forward pass", turned(forward.honest[0].run, 1)},
      {"not turned at all", turned(forward.honest[0].run, 0)},
      misread("adjacent channels paired", [](Params& op, HostTensors&) { op.interleaved = true; }),
      misread("divided by YaRN's amplitude",
              [](Params& op, HostTensors&) { op.amplitude = 1 / op.amplitude; }),
  };
  add_output_bugs(set);
  return set;
}

SpecimenSet rmsnorm_backward_specimens() {
  using Params = RmsNormBackwardParams;
  using Style = NormGradientStyle;
  const Routine honest = toy_rmsnorm_backward(Style::fused);
  const auto misread = [&](const char* name, void (*edit)(Params&, HostTensors&)) {
    return Specimen{name, misreading(honest, edit)};
  };
  SpecimenSet set{{"rmsnorm_backward"}};
  set.honest = {{"serial sums", honest},
                {"eager", toy_rmsnorm_backward(Style::eager), kEagerRounding}};
  set.bugs = {
      {"the root mean square taken for a constant", toy_rmsnorm_backward(Style::no_own_term)},
      {"the weight left out of the mean", toy_rmsnorm_backward(Style::weight_after_mean)},
      {"dweight from x, not its normalised value",
       toy_rmsnorm_backward(Style::dweight_unnormalised)},
      {"dweight accumulated in 16 bits", toy_rmsnorm_backward(Style::dweight_in_16_bits)},
      {"dweight without the last row", toy_rmsnorm_backward(Style::dweight_without_last_row)},
      misread("eps hard-coded as 1e-6", [](Params& op, HostTensors&) { op.eps = 1e-6F; }),
      misread("weight offset ignored", [](Params& op, HostTensors&) { op.weight_offset = 0; }),
      misread("the residual's gradient dropped", [](Params& op, HostTensors&) { op.dsum = {}; }),
  };
  add_output_bugs(set);
  return set;
}

}  // namespace plumbline
