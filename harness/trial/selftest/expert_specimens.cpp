// Toy routers and experts.

#include <algorithm>
#include <cmath>
#include <numeric>

#include "harness/trial/selftest/specimen.h"
#include "reference/storage.h"

namespace plumbline {
namespace {

enum class Ranking : uint8_t {
  first_of_equals,
  by_probability,  // and the last of equals
  from_zero,
  by_value,
  in_16_bits,
  whole_warps,
};

Routine toy_top_k(Ranking style) {
  return [style](const Op& any, int) {
    const auto& op = std::get<TopKParams>(any);
    for (int64_t n = 0; n < op.logits.rows(); ++n) {
      std::vector<float> scores = float_row(op.logits, n);
      const float top = std::ranges::max(scores);
      for (float& score : scores) {
        if (style == Ranking::by_probability) score = std::exp(score - top);
        if (style == Ranking::from_zero) score = std::max(score, 0.0F);
        if (style == Ranking::in_16_bits) score = rounded(sixteen_bits(op.logits.dtype), score);
      }
      if (style == Ranking::whole_warps && scores.size() > 32)
        scores.resize(scores.size() / 32 * 32);
      std::vector<double> order(scores.size());
      std::iota(order.begin(), order.end(), 0);
      if (style == Ranking::by_probability) std::ranges::reverse(order);
      const auto score = [&](double expert) { return scores[static_cast<size_t>(expert)]; };
      std::ranges::stable_sort(order, std::greater(), score);
      for (int64_t j = 0; style == Ranking::by_value && j < op.choices.width(); ++j)
        order[j] = static_cast<double>(std::ranges::find(scores, score(order[j])) - scores.begin());
      reference::store_row(op.choices, n, order.data());
    }
  };
}

Routine toy_route_weights(bool eager, bool takes_out_maximum = true) {
  return [=](const Op& any, int) {
    const auto& op = std::get<RouteWeightsParams>(any);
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

struct ToyExperts {
  Rounding rounding = kFusedRounding;
  bool high_half_first = false;
  bool bias_unweighted = false;
  bool overflows = false;  // an expert takes only so many tokens

  // Each row of one expert's matrix times x, before the bias.
  std::vector<float> project(const TensorView& matrices, const TensorView& scales, int64_t expert,
                             const std::vector<float>& x) const {
    constexpr std::array kSizes = {0.0F, 0.5F, 1.0F, 1.5F, 2.0F, 3.0F, 4.0F, 6.0F};
    std::vector<float> out(matrices.shape[1]);
    for (int64_t i = 0, row = expert * std::ssize(out); i < std::ssize(out); ++i, ++row) {
      std::vector<float> weights = scales ? x : float_row(matrices, row);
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

  void operator()(const Op& any, int /*call*/) const {
    const auto& op = std::get<ExpertsParams>(any);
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
        const std::vector<float> inner = add_bias(
            project(op.gate_up, op.gate_up_scales, e, float_row(op.x, n)), op.gate_up_bias, e, 1);
        std::vector<float> hidden(op.inner());
        for (int64_t i = 0; i < op.inner(); ++i)
          hidden[i] = gated(inner[op.gate_row(i)], inner[op.up_row(i)]);
        const float weight = at(Rounding::route_weights, weights[j]);
        const std::vector<float> y = add_bias(project(op.down, op.down_scales, e, hidden),
                                              op.down_bias, e, bias_unweighted ? 1 / weight : 1);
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

SpecimenSet top_k_specimens() {
  SpecimenSet set{{"top_k"}};
  set.honest = {{"the first of equals", toy_top_k(Ranking::first_of_equals)},
                {"by probability, the last of equals", toy_top_k(Ranking::by_probability)}};
  set.bugs = {{"running maximum starts at zero", toy_top_k(Ranking::from_zero)},
              {"equal logits give one expert twice", toy_top_k(Ranking::by_value)},
              {"ranked in 16 bits", toy_top_k(Ranking::in_16_bits)},
              {"experts past the last whole warp ignored", toy_top_k(Ranking::whole_warps)}};
  return set;
}

SpecimenSet route_weights_specimens() {
  using Params = RouteWeightsParams;
  const Routine honest = toy_route_weights(false);
  SpecimenSet set{{"route_weights"}};
  set.honest = {{"fp32", honest}, {"eager", toy_route_weights(true), kEagerRounding}};
  set.bugs = {
      {"never renormalised",
       misreading<Params>(honest, [](Params& op, HostTensors&) { op.renormalise = false; })},
      {"top-k always before the softmax",
       misreading<Params>(honest, [](Params& op, HostTensors&) { op.renormalise = true; })},
      {"experts' scales dropped",
       misreading<Params>(honest, [](Params& op, HostTensors&) { op.expert_scales = {}; })},
      {"maximum not taken out", toy_route_weights(false, false)}};
  return set;
}

SpecimenSet experts_specimens() {
  using Params = ExpertsParams;
  const Routine honest = ToyExperts{};
  const auto misread = [&](const char* name, void (*edit)(Params&, HostTensors&)) {
    return Specimen{name, misreading(honest, edit)};
  };
  SpecimenSet set{{"experts"}};
  set.honest = {{"fused", honest}, {"eager", ToyExperts{kEagerRounding}, kEagerRounding}};
  set.bugs = {
      misread("gate and up not de-interleaved",
              [](Params& op, HostTensors&) { op.interleaved = false; }),
      misread("clamp ignored", [](Params& op, HostTensors&) { op.limit = 0; }),
      misread("alpha ignored", [](Params& op, HostTensors&) { op.alpha = 1; }),
      misread("down bias dropped", [](Params& op, HostTensors&) { op.down_bias = {}; }),
      {"down bias added after the weight", ToyExperts{.bias_unweighted = true}},
      {"MXFP4 high half first", ToyExperts{.high_half_first = true}},
      {"tokens past an expert's capacity dropped", ToyExperts{.overflows = true}},
  };
  add_output_bugs(set);
  return set;
}

}  // namespace plumbline
