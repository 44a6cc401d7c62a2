#include "harness/ops/experts/parts.h"
#include "harness/ops/gated_activation/activations.h"

namespace plumbline {
namespace {

struct ToyExperts {
  Rounding rounding = kFusedRounding;
  bool high_half_first = false;
  bool bias_unweighted = false;
  bool overflows = false;  // an expert takes only so many tokens

  // Each row of one expert's matrix times x, before the bias.
  std::vector<float> project(const Weight& stack, int64_t expert,
                             const std::vector<float>& x) const {
    const TensorView& matrices = stack.codes;
    const TensorView scales = stack.format->id == kMxfp4.id ? stack.scales : TensorView{};
    constexpr std::array kSizes = {0.0F, 0.5F, 1.0F, 1.5F, 2.0F, 3.0F, 4.0F, 6.0F};
    std::vector<float> out(stack.rows);
    for (int64_t i = 0, row = expert * std::ssize(out); i < std::ssize(out); ++i, ++row) {
      std::vector<float> weights = stack.is_dense() ? float_row(matrices, row) : x;
      if (!stack.is_dense() && !scales)
        stack.matrix(expert).decode(i, 0, stack.depth, weights.data());
      for (int64_t k = 0; scales && k < std::ssize(x); ++k) {
        const int byte = matrices.as<uint8_t>()[matrices.row_offset(row * scales.width()) + k / 2];
        const int code = (k % 2 == 1) != high_half_first ? byte >> 4 : byte & 15;
        weights[k] = std::ldexp(code < 8 ? kSizes[code] : -kSizes[code - 8],
                                scales.as<uint8_t>()[scales.row_offset(row) + k / 32] - 127);
      }
      out[i] = std::inner_product(x.begin(), x.end(), weights.begin(), 0.0F);
    }
    return out;
  }

  void operator()(const ExpertsParams& op, int /*call*/) const {
    const auto at = [&](Rounding point, float x) {
      return has(rounding, point) ? rounded(op.x.dtype, x) : x;
    };
    const auto add_bias = [&](std::vector<float> y, const TensorView& bias, int64_t expert,
                              float times) {
      const std::vector<float> row = bias ? float_row(bias, expert) : std::vector<float>();
      for (size_t i = 0; i < y.size(); ++i) {
        if (bias) y[i] = at(Rounding::before_bias, y[i]) + times * row[i];
        y[i] = at(Rounding::expert_products, y[i]);
      }
      return y;
    };
    const auto gated = [&](float g, float u) {
      const auto step = [&](float x) { return at(Rounding::activation, x); };
      const float limit = op.limit > 0 ? op.limit : INFINITY;
      g = std::min(g, limit);
      const float s = op.alpha == 1 ? toy_activation(op.activation, g)
                                    : g * step(1 / (1 + std::exp(-step(op.alpha * g))));
      u = std::clamp(u, -limit, limit);
      return at(Rounding::expert_hidden,
                step(s) * (op.up_offset == 0 ? u : step(u + op.up_offset)));
    };
    std::vector<int64_t> room(op.down.shape[0], 2 * op.choices.elements() / op.down.shape[0] + 4);
    for (int64_t n = 0; n < op.x.rows(); ++n) {
      const std::vector<float> choices = float_row(op.choices, n);
      const std::vector<float> weights = float_row(op.weights, n);
      std::vector<float> sum(op.x.width());
      for (size_t j = 0; j < choices.size(); ++j) {
        const auto e = static_cast<int64_t>(choices[j]);
        if (overflows && room[e]-- <= 0) continue;
        const std::vector<float> inner =
            add_bias(project(op.gate_ups(), e, float_row(op.x, n)), op.gate_up_bias, e, 1);
        std::vector<float> hidden(op.inner());
        for (int64_t i = 0; i < op.inner(); ++i)
          hidden[i] = gated(inner[op.gate_row(i)], inner[op.up_row(i)]);
        const float weight = at(Rounding::route_weights, weights[j]);
        const std::vector<float> y = add_bias(project(op.downs(), e, hidden), op.down_bias, e,
                                              bias_unweighted ? 1 / weight : 1);
        for (size_t f = 0; f < sum.size(); ++f) {
          sum[f] += at(Rounding::expert_products, weight * y[f]);
          if (j + 1 < choices.size()) sum[f] = at(Rounding::expert_sum, sum[f]);
        }
      }
      reference::store_row(op.out, n, sum.data());
    }
  }
};

}  // namespace

SpecimenSet experts_specimens() {
  using Params = ExpertsParams;
  const Routine honest = ToyExperts{};
  const Misreading<Params> misread{honest};
  SpecimenSet set{.product_axes = {"tokens", "top_k", "hidden", "expert_intermediate"},
                  .matrices = 3};
  set.honest = {{"fused", honest}, {"eager", ToyExperts{kEagerRounding}, kEagerRounding}};
  set.bugs = {
      misread({"gate and up not de-interleaved", "gate_up_interleaving"},
              [](Params& op) { op.interleaved = false; }),
      misread({"clamp ignored", "clamp_ignored"}, [](Params& op) { op.limit = 0; }),
      misread({"alpha ignored", "activation"}, [](Params& op) { op.alpha = 1; }),
      misread({"down bias dropped", "bias_dropped"}, [](Params& op) { op.down_bias = {}; }),
      {{"down bias added after the weight", "term_unweighted"},
       ToyExperts{.bias_unweighted = true}},
      {{"MXFP4 high half first", "mxfp4_nibble_order"}, ToyExperts{.high_half_first = true}},
      {{"tokens past an expert's capacity dropped", "expert_dropped row_factor"},
       ToyExperts{.overflows = true}},
  };
  add_output_bugs(set);
  return set;
}

}  // namespace plumbline
