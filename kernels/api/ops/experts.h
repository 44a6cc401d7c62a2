#pragma once

#include <cmath>

#include "kernels/api/activation.h"
#include "kernels/api/formats/format_table.h"
#include "kernels/api/ops/top_k.h"

namespace plumbline {

// out[n] = the sum over j of weights[n, j] * (down[e] h + down_bias[e]), where e = choices[n, j],
// (g, u) = gate_up[e] x[n] + gate_up_bias[e], and h = activation(g) * (u + up_offset).
// The caller keeps each token's choices distinct and below E.
struct ExpertsParams {
  static constexpr std::string_view kName = "experts";

  TensorView x, out;        // [N, F]
  TensorView choices;       // int32 [N, K]
  TensorView weights;       // fp32 [N, K]
  TensorView gate_up;       // [E, 2I, F], the gate's rows first
  TensorView down;          // [E, F, I]
  TensorView gate_up_bias;  // optional [E, 2I]
  TensorView down_bias;     // optional [E, F]
  // With these and no format, both matrices are the codes of MXFP4.
  TensorView gate_up_scales, down_scales;
  Activation activation = Activation::silu;
  bool interleaved = false;  // the rows of gate_up and its bias alternate: gate, up, gate, ...
  float limit = 0;           // first g becomes min(g, limit), u clamp(u, -limit, limit); 0 for none
  float alpha = 1;           // SiLU is g * sigmoid(alpha * g); 1 for the other activations
  float up_offset = 0;
  // With a format, a matrix holds the codes, and these are its other parts beside the scales.
  TensorView gate_up_zeros, gate_up_groups, gate_up_factors, down_zeros, down_groups, down_factors;
  FormatId gate_up_format = FormatId::implied, down_format = FormatId::implied;

  const WeightFormat& format(FormatId id) const {
    const bool unnamed = gate_up_format == FormatId::implied && down_format == FormatId::implied;
    return unnamed && (gate_up_scales || down_scales) ? kMxfp4 : format_of(id);
  }
  Weight gate_ups() const {
    return format(gate_up_format)
        .weight(x.width(),
                {gate_up, gate_up_scales, gate_up_zeros, gate_up_groups, gate_up_factors}, 1);
  }
  Weight downs() const {
    return format(down_format)
        .weight(inner(), {down, down_scales, down_zeros, down_groups, down_factors}, 1);
  }
  int64_t inner() const {
    const bool by_columns =
        gate_up_format != FormatId::implied && format_of(gate_up_format).by_columns;
    return (by_columns ? gate_up_scales.shape[2] : gate_up.shape[1]) / 2;
  }
  int64_t gate_row(int64_t channel) const { return interleaved ? 2 * channel : channel; }
  int64_t up_row(int64_t channel) const {
    return interleaved ? 2 * channel + 1 : inner() + channel;
  }

  static void tensors(auto& self, auto&& visit) {
    visit("x", self.x, Role::input);
    visit("choices", self.choices, Role::input);
    visit("weights", self.weights, Role::input);
    visit("gate_up", self.gate_up, Role::weight);
    visit("down", self.down, Role::weight);
    visit("gate_up_bias", self.gate_up_bias, Role::weight);
    visit("down_bias", self.down_bias, Role::weight);
    visit("gate_up_scales", self.gate_up_scales, Role::weight);
    visit("down_scales", self.down_scales, Role::weight);
    visit("gate_up_zeros", self.gate_up_zeros, Role::weight);
    visit("gate_up_groups", self.gate_up_groups, Role::weight);
    visit("gate_up_factors", self.gate_up_factors, Role::weight);
    visit("down_zeros", self.down_zeros, Role::weight);
    visit("down_groups", self.down_groups, Role::weight);
    visit("down_factors", self.down_factors, Role::weight);
    visit("out", self.out, Role::output);
  }
  static void scalars(auto& self, auto&& visit) {
    visit("activation", self.activation);
    visit("interleaved", self.interleaved);
    visit("limit", self.limit);
    visit("alpha", self.alpha);
    visit("up_offset", self.up_offset);
    visit("gate_up_format", self.gate_up_format);
    visit("down_format", self.down_format);
  }
};

inline void validate(const ExpertsParams& params) {
  const OperandChecks check(ExpertsParams::kName);
  check.leading("x", params.x, 2);
  check.like("out", params.out, params.x);
  const DType dtype = params.x.dtype;
  const int64_t experts = params.gate_up.shape[0];
  const int64_t features = params.x.width();
  const int64_t inner = params.inner();
  check.that(experts > 0 && inner > 0, "gate_up is " + describe(params.gate_up));
  check_choices(check, params.choices, params.x.rows(), experts);
  check.shaped("weights", params.weights, DType::f32, {params.x.rows(), params.choices.width()});
  Weight gate_ups = params.gate_ups();
  Weight downs = params.downs();
  gate_ups.rows = 2 * inner;
  downs.rows = features;
  gate_ups.format->check(check, "gate_up", gate_ups, dtype, experts);
  downs.format->check(check, "down", downs, dtype, experts);
  check.optional("gate_up_bias", params.gate_up_bias, dtype, {experts, 2 * inner});
  check.optional("down_bias", params.down_bias, dtype, {experts, features});
  check.that(std::isfinite(params.limit) && params.limit >= 0,
             "limit must be finite and not negative");
  check.that(std::isfinite(params.alpha) && params.alpha > 0, "alpha must be positive and finite");
  check.that(params.alpha == 1 || params.activation == Activation::silu, "alpha needs SiLU");
  check.that(std::isfinite(params.up_offset), "up_offset must be finite");
}

}  // namespace plumbline
