#include "harness/ops/op_kit.h"

namespace plumbline {
namespace {

using reference::Matrix;

Op rmsnorm_backward_layout(const Case& c) {
  const auto forward = forward_layout<RmsNormParams>(c);
  return RmsNormBackwardParams{.x = forward.x,
                               .dout = shaped_like(c, forward.x, 32),
                               .dx = forward.out,
                               .weight = forward.weight,
                               .dweight = forward.weight,
                               .dsum = forward.residual,
                               .eps = forward.eps,
                               .weight_offset = forward.weight_offset};
}

void fill_rmsnorm_backward(const Case& c, const RmsNormBackwardParams& op, Random& random) {
  workload_spec(RmsNormParams::kName)
      .fill(c, RmsNormParams{.x = op.x, .weight = op.weight}, random);
  fill_random(op.dsum, random);
  // A gradient along x nearly cancels against the norm's own term, which is otherwise small.
  fill_random(op.dout, random, 1, [&](int64_t row, std::span<float> values) {
    if (c.text("input") != "aligned") return;
    const reference::Matrix x = reference::load_rows(op.x, {&row, 1});
    for (int64_t i = 0; i < x.size(); ++i) values[i] = static_cast<float>(x(i)) + values[i] / 4;
  });
}

// tokens hidden
constexpr CaseGroup kRmsNormBackwardCases{.edges = R"(
       1    1 plain random
       5    7 plain random tiny
      33  576 plain random tiny huge outliers constant aligned
       9 4096 fused random aligned
       3 8200 strided random constant
    1030   40 plain random aligned
       7  100 fused+strided random
       9  128 per_head+strided random
       9  256 offset random)",
                                          .sizes = kRowSizes,
                                          .large = "66563 8 plain random"};

// What the norm's own term takes from dx, added back as a gradient that passes by.
void without_norm_term(Edit& edit) {
  auto& op = std::get<RmsNormBackwardParams>(edit.op);
  const Matrix weight = reference::load_all(op.weight) + op.weight_offset;
  const bool passes = static_cast<bool>(op.dsum);
  if (!passes) op.dsum = op.x;
  rewrite_input(edit, "dsum", [&](int64_t row, Matrix& values) {
    const Matrix x = reference::load_rows(op.x, {&row, 1});
    const Matrix g = reference::load_rows(op.dout, {&row, 1}) * weight;
    values =
        values * (passes ? 1 : 0) + x * (g * x).mean() * std::pow(x.square().mean() + op.eps, -1.5);
  });
}

void try_rmsnorm_backward_causes(Suspect& suspect, const RmsNormBackwardParams& op) {
  suspect.consider("norm_term_dropped", "a gradient that takes the root mean square for a constant",
                   without_norm_term);
  suspect.consider("norm_weight_dropped", "a gradient without the norm's weight", [](Edit& edit) {
    with_scaled("weight", 0)(edit);
    std::get<RmsNormBackwardParams>(edit.op).weight_offset = 1;
  });
  suspect.consider("norm_weight_offset",
                   op.weight_offset == 0 ? "a gradient through (w + 1), not w"
                                         : "a gradient without the weight's offset",
                   with_scalar("weight_offset", op.weight_offset == 0 ? 1 : 0));
  if (op.dsum) {
    suspect.consider("residual_dropped", "a gradient without the residual's share",
                     without({"dsum"}));
  }
  suspect.fit("norm_eps", fmt::format("a gradient with eps {{}}, not {:.6g}", op.eps),
              {.low = 1e-8, .high = 1, .claim = Claim::doubtful}, setting("eps"));
  last_tokens_dropped(suspect, op.dout);
  gradient_scale(suspect, {"dout"});
}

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
  return [style](const RmsNormBackwardParams& op, int) { toy_norm_gradients(op, style); };
}

SpecimenSet rmsnorm_backward_specimens() {
  using Params = RmsNormBackwardParams;
  using Style = NormGradientStyle;
  const Routine honest = toy_rmsnorm_backward(Style::fused);
  const Misreading<Params> misread{honest};
  SpecimenSet set;
  set.honest = {{"serial sums", honest},
                {"eager", toy_rmsnorm_backward(Style::eager), kEagerRounding}};
  set.bugs = {
      {{"the root mean square taken for a constant", "norm_term_dropped"},
       toy_rmsnorm_backward(Style::no_own_term)},
      {"the weight left out of the mean", toy_rmsnorm_backward(Style::weight_after_mean)},
      {"dweight from x, not its normalised value",
       toy_rmsnorm_backward(Style::dweight_unnormalised)},
      {{"dweight accumulated in 16 bits", "rounding"},
       toy_rmsnorm_backward(Style::dweight_in_16_bits)},
      {{"dweight without the last row", "sum_cut_short"},
       toy_rmsnorm_backward(Style::dweight_without_last_row)},
      misread({"eps hard-coded as 1e-6", "norm_eps"}, [](Params& op) { op.eps = 1e-6F; }),
      misread({"weight offset ignored", "norm_weight_offset"},
              [](Params& op) { op.weight_offset = 0; }),
      misread({"the residual's gradient dropped", "residual_dropped"},
              [](Params& op) { op.dsum = {}; }),
  };
  add_output_bugs(set);
  return set;
}

}  // namespace

template <>
OpModule make_module<RmsNormBackwardParams>() {
  return {.summary = "RMSNorm's gradients",
          .always_handled = "x weight dout eps dx dweight",
          .workloads = {{.name = "rmsnorm_backward",
                         .axes = axes_of({"tokens", "hidden"},
                                         {"fused", "per_head", "offset", "strided"},
                                         {"tiny", "huge", "outliers", "constant", "aligned"}),
                         .layout = rmsnorm_backward_layout,
                         .fill = fill_rmsnorm_backward,
                         .groups = {kRmsNormBackwardCases},
                         .specimens = rmsnorm_backward_specimens}},
          .flops =
              [](const RmsNormBackwardParams& op) {
                return 11 * element_count(op.x) + element_count(op.dsum);
              },
          .causes = {{"norm_term_dropped", "The root mean square taken for a constant"}},
          .shared_causes =
              "gradient_scale norm_weight_dropped norm_weight_offset norm_eps residual_dropped "
              "sum_cut_short",
          .try_causes = try_rmsnorm_backward_causes,
          .last_sequence = sums_over_sequences};
}

}  // namespace plumbline
