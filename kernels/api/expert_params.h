#pragma once

// The three ops of a mixture of experts: E experts, of which each of N tokens takes K. The choice,
// which jumps at a tie, is an op of its own, so that the other two are smooth and have budgets.
// The conventions of params.h hold here too.

#include "kernels/api/params.h"

namespace plumbline {

// choices[n] = the indices of the K largest of logits[n], in any order, with ties broken in any
// way. They are distinct and below E whatever the logits are, NaN too.
struct TopKParams {
  static constexpr std::string_view kName = "top_k";

  TensorView logits;   // [N, E]
  TensorView choices;  // int32 [N, K]

  static void tensors(auto& self, auto&& visit) {
    visit("logits", self.logits, Role::input);
    visit("choices", self.choices, Role::output);
  }
  static void scalars(auto&, auto&&) {}
};

// weights[n, j] = softmax(logits[n])[e] * expert_scales[e], where e = choices[n, j].
// The caller keeps each token's choices distinct and below E.
struct RouteWeightsParams {
  static constexpr std::string_view kName = "route_weights";

  TensorView logits;         // [N, E]
  TensorView choices;        // int32 [N, K]
  TensorView expert_scales;  // optional [E]
  TensorView weights;        // fp32 [N, K]
  bool renormalise = true;   // the softmax is over the chosen experts, not over all

  static void tensors(auto& self, auto&& visit) {
    visit("logits", self.logits, Role::input);
    visit("choices", self.choices, Role::input);
    visit("expert_scales", self.expert_scales, Role::weight);
    visit("weights", self.weights, Role::output);
  }
  static void scalars(auto& self, auto&& visit) { visit("renormalise", self.renormalise); }
};

// An MXFP4 row is cut into blocks of 32 values. A block is 16 bytes, the even value of each pair in
// the low half of its byte, and one scale byte s. A value is E2M1 (a sign bit, then an index into
// 0, 0.5, 1, 1.5, 2, 3, 4, 6) times 2^(s - 127). The caller keeps s between 2 and 252, where
// every value is a normal fp32 number; a block of zeros may have any scale below 255.
inline constexpr int64_t kMxfp4BlockValues = 32;
inline constexpr int64_t kMxfp4BlockBytes = 16;

// out[n] = the sum over j of weights[n, j] * (down[e] h + down_bias[e]), where e = choices[n, j],
// (g, u) = gate_up[e] x[n] + gate_up_bias[e], and h = activation(g) * (u + up_offset).
// The caller keeps each token's choices distinct and below E.
struct ExpertsParams {
  static constexpr std::string_view kName = "experts";

  TensorView x, out;        // [N, F]
  TensorView choices;       // int32 [N, K]
  TensorView weights;       // fp32 [N, K]
  TensorView gate_up;       // [E, 2I, F], the gate's rows first; in MXFP4, uint8 [E, 2I, F/32, 16]
  TensorView down;          // [E, F, I]; in MXFP4, uint8 [E, F, I/32, 16]
  TensorView gate_up_bias;  // optional [E, 2I]
  TensorView down_bias;     // optional [E, F]
  // Optional, together: uint8 [E, 2I, F/32] and [E, F, I/32]. With them both matrices are MXFP4,
  // and the blocks of a row are adjacent.
  TensorView gate_up_scales, down_scales;
  Activation activation = Activation::silu;
  bool interleaved = false;  // the rows of gate_up and its bias alternate: gate, up, gate, ...
  float limit = 0;           // first g becomes min(g, limit), u clamp(u, -limit, limit); 0 for none
  float alpha = 1;           // SiLU is g * sigmoid(alpha * g); 1 for the other activations
  float up_offset = 0;

  int64_t inner() const { return gate_up.shape[1] / 2; }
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
    visit("out", self.out, Role::output);
  }
  static void scalars(auto& self, auto&& visit) {
    visit("activation", self.activation);
    visit("interleaved", self.interleaved);
    visit("limit", self.limit);
    visit("alpha", self.alpha);
    visit("up_offset", self.up_offset);
  }
};

void validate(const TopKParams& params);
void validate(const RouteWeightsParams& params);
void validate(const ExpertsParams& params);

}  // namespace plumbline
