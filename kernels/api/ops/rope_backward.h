#pragma once

#include "kernels/api/ops/rope.h"

namespace plumbline {

// Rotates the gradients of RoPE's outputs back by the same angles, and scales them by `amplitude`.
struct RopeBackwardParams {
  static constexpr std::string_view kName = "rope_backward";

  TensorView dq_out, dq;  // [B, T, H, D]
  TensorView dk_out, dk;  // optional [B, T, Hkv, D]
  TensorView positions;   // int32 [B, T]
  TensorView inv_freq;    // fp32 [D/2]
  float amplitude = 1;
  bool interleaved = false;

  // The forward op over these tensors, which differs only in the sign of its angles.
  RopeParams mirrored() const {
    return {.q = dq_out,
            .q_out = dq,
            .k = dk_out,
            .k_out = dk,
            .positions = positions,
            .inv_freq = inv_freq,
            .amplitude = amplitude,
            .interleaved = interleaved};
  }

  static void tensors(auto& self, auto&& visit) {
    visit("dq_out", self.dq_out, Role::input);
    visit("dk_out", self.dk_out, Role::input);
    visit("positions", self.positions, Role::input);
    visit("inv_freq", self.inv_freq, Role::weight);
    visit("dq", self.dq, Role::output);
    visit("dk", self.dk, Role::output);
  }
  static void scalars(auto& self, auto&& visit) {
    visit("amplitude", self.amplitude);
    visit("interleaved", self.interleaved);
  }
};

inline void validate(const RopeBackwardParams& params) {
  const OperandChecks check(RopeBackwardParams::kName);
  check.leading("dq_out", params.dq_out, 4);
  check.like("dq", params.dq, params.dq_out);
  if (params.dk_out || params.dk) {
    check.leading("dk_out", params.dk_out, 4);
    check.like("dk", params.dk, params.dk_out);
  }
  check.shaped("inv_freq", params.inv_freq, DType::f32, {params.dq.width() / 2});
  validate(params.mirrored());
}

}  // namespace plumbline
