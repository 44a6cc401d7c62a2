// The backward ops take their shapes, variants and probes from the forward workloads.

#include <algorithm>

#include "harness/cases/op_cases.h"
#include "harness/cases/problem.h"
#include "harness/ops/rope_cases.h"
#include "reference/reference.h"

namespace plumbline {
namespace {

template <class Params>
Params forward_layout(const Case& c) {
  return std::get<Params>(op_cases(Params::kName).layout(c));
}

TensorView shaped_like(const Case& c, const TensorView& model, int64_t gap) {
  return model ? case_tensor(c, {model.dims().begin(), model.dims().end()}, gap) : TensorView{};
}

// The gradient that arrives at the op. Long sums of one sign are the ones that drift.
void fill_incoming(const Case& c, const TensorView& dout, Random& random) {
  const std::string& probe = c.text("input");
  fill_random(dout, random, 1, [&](int64_t, std::span<float> values) {
    if (probe == "flat" || probe == "one_sign") {
      for (float& value : values) value = 1 + value / 4;
    }
  });
}

Op attention_backward_layout(const Case& c) {
  const auto forward =
      forward_layout<AttentionParams>(c.with("variant", c.text("variant") + "+lse"));
  return AttentionBackwardParams{.q = forward.q,
                                 .out = forward.out,
                                 .dout = shaped_like(c, forward.q, 24),
                                 .dq = shaped_like(c, forward.q, 32),
                                 .k = forward.k,
                                 .v = forward.v,
                                 .dk = shaped_like(c, forward.k, 16),
                                 .dv = shaped_like(c, forward.k, 32),
                                 .lse = forward.lse,
                                 .kv_lens = forward.kv_lens,
                                 .kv_starts = forward.kv_starts,
                                 .scale = forward.scale,
                                 .softcap = forward.softcap,
                                 .window = forward.window,
                                 .causal = forward.causal};
}

void fill_attention_backward(const Case& c, const Op& any, Random& random) {
  const auto& op = std::get<AttentionBackwardParams>(any);
  op_cases(AttentionParams::kName).fill(c, op.forward(), random);
  reference::run(op.forward());
  fill_incoming(c, op.dout, random);
}

Op rope_backward_layout(const Case& c) {
  const auto forward = forward_layout<RopeParams>(c);
  return RopeBackwardParams{forward.q,         forward.q_out,      forward.k,
                            forward.k_out,     forward.positions,  forward.inv_freq,
                            forward.amplitude, forward.interleaved};
}

void fill_rope_backward(const Case& c, const Op& op, Random& random) {
  op_cases(RopeParams::kName).fill(c, std::get<RopeBackwardParams>(op).mirrored(), random);
}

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

void fill_rmsnorm_backward(const Case& c, const Op& any, Random& random) {
  const auto& op = std::get<RmsNormBackwardParams>(any);
  op_cases(RmsNormParams::kName).fill(c, RmsNormParams{.x = op.x, .weight = op.weight}, random);
  fill_random(op.dsum, random);
  // A gradient along x nearly cancels against the norm's own term, which is otherwise small.
  fill_random(op.dout, random, 1, [&](int64_t row, std::span<float> values) {
    if (c.text("input") != "aligned") return;
    const reference::Matrix x = reference::load_rows(op.x, {&row, 1});
    for (int64_t i = 0; i < x.size(); ++i) values[i] = static_cast<float>(x(i)) + values[i] / 4;
  });
}

Op linear_backward_layout(const Case& c) {
  const auto forward = forward_layout<LinearParams>(c);
  return LinearBackwardParams{.x = forward.x,
                              .dx = shaped_like(c, forward.x, 24),
                              .weight = forward.weight,
                              .dweight = shaped_like(c, forward.weight, 32),
                              .dout = forward.out,
                              .dbias = forward.bias};
}

void fill_linear_backward(const Case& c, const Op& any, Random& random) {
  const auto& op = std::get<LinearBackwardParams>(any);
  op_cases(LinearParams::kName).fill(c, LinearParams{.x = op.x, .weight = op.weight}, random);
  fill_incoming(c, op.dout, random);
}

Op gated_backward_layout(const Case& c) {
  const auto forward = forward_layout<GatedActivationParams>(c);
  return GatedActivationBackwardParams{.gate = forward.gate,
                                       .up = forward.up,
                                       .dout = forward.out,
                                       .dgate = shaped_like(c, forward.gate, 32),
                                       .dup = shaped_like(c, forward.gate, 40),
                                       .activation = forward.activation};
}

void fill_gated_backward(const Case& c, const Op& any, Random& random) {
  const auto& op = std::get<GatedActivationBackwardParams>(any);
  op_cases(GatedActivationParams::kName)
      .fill(c, GatedActivationParams{.gate = op.gate, .up = op.up}, random);
  fill_incoming(c, op.dout, random);
}

}  // namespace

OpCases attention_backward_cases() {
  return {
      {"attention_backward", axes_of({"batch", "heads", "kv_heads", "head_dim", "q_len", "kv_len"},
                                     {"noncausal", "ragged", "left_padded", "in_cache", "window",
                                      "softcap", "strided", "far_apart"},
                                     {"needle", "ramp", "extreme_high", "extreme_low", "sharp",
                                      "outliers", "flat", "nan_unused"})},
      attention_backward_layout,
      fill_attention_backward,
      {"dout"}};
}

OpCases rope_backward_cases() {
  return {{"rope_backward",
           rope_axes({"interleaved", "linear", "llama3", "yarn", "partial", "strided"})},
          rope_backward_layout,
          fill_rope_backward};
}

OpCases rmsnorm_backward_cases() {
  return {
      {"rmsnorm_backward", axes_of({"tokens", "hidden"}, {"fused", "per_head", "offset", "strided"},
                                   {"tiny", "huge", "outliers", "constant", "aligned"})},
      rmsnorm_backward_layout,
      fill_rmsnorm_backward};
}

OpCases linear_backward_cases() {
  return {{"linear_backward", axes_of({"tokens", "hidden", "features"}, {"bias", "strided"},
                                      {"outliers", "one_sign"})},
          linear_backward_layout,
          fill_linear_backward};
}

OpCases gated_activation_backward_cases() {
  return {
      {"gated_activation_backward",
       axes_of({"tokens", "hidden"}, {"gelu_tanh", "gelu_erf", "relu", "strided"}, {"extreme"})},
      gated_backward_layout,
      fill_gated_backward};
}

}  // namespace plumbline
