#include "kernels/api/backward.h"

#include <cmath>

#include "kernels/api/operand_checks.h"

namespace plumbline {

AttentionParams AttentionBackwardParams::forward() const {
  return {.q = q,
          .k = k,
          .v = v,
          .out = out,
          .lse = lse,
          .kv_lens = kv_lens,
          .kv_starts = kv_starts,
          .scale = scale,
          .softcap = softcap,
          .window = window,
          .causal = causal};
}

RopeParams RopeBackwardParams::mirrored() const {
  return {.q = dq_out,
          .q_out = dq,
          .k = dk_out,
          .k_out = dk,
          .positions = positions,
          .inv_freq = inv_freq,
          .amplitude = amplitude,
          .interleaved = interleaved};
}

void validate(const AttentionBackwardParams& params) {
  const OperandChecks check(AttentionBackwardParams::kName);
  validate(params.forward());
  const auto [batch, tokens, heads, dim] = params.q.shape;
  check.that(params.k.dtype == params.q.dtype, "k and v must have the dtype of q");
  check.shaped("lse", params.lse, DType::f32, {batch, tokens, heads});
  check.like("dout", params.dout, params.q);
  check.like("dq", params.dq, params.q);
  check.like("dk", params.dk, params.k);
  check.like("dv", params.dv, params.k);
}

void validate(const RopeBackwardParams& params) {
  const OperandChecks check(RopeBackwardParams::kName);
  check.leading("dq_out", params.dq_out, 4);
  check.like("dq", params.dq, params.dq_out);
  if (params.dk_out || params.dk) {
    check.leading("dk_out", params.dk_out, 4);
    check.like("dk", params.dk, params.dk_out);
  }
  validate(params.mirrored());
}

void validate(const RmsNormBackwardParams& params) {
  const OperandChecks check(RmsNormBackwardParams::kName);
  check.leading("x", params.x, params.x.rank == 3 ? 3 : 2);
  check.like("dout", params.dout, params.x);
  check.like("dx", params.dx, params.x);
  check.shaped("weight", params.weight, params.x.dtype, {params.x.width()});
  check.like("dweight", params.dweight, params.weight);
  if (params.dsum) check.like("dsum", params.dsum, params.x);
  check.that(std::isfinite(params.eps) && params.eps >= 0, "eps must be finite and not negative");
}

void validate(const LinearBackwardParams& params) {
  const OperandChecks check(LinearBackwardParams::kName);
  check.leading("x", params.x, 2);
  check.leading("weight", params.weight, 2);
  const int64_t features = params.weight.shape[0];
  check.shaped("weight", params.weight, params.x.dtype, {features, params.x.width()});
  check.shaped("dout", params.dout, params.x.dtype, {params.x.rows(), features});
  check.like("dx", params.dx, params.x);
  check.like("dweight", params.dweight, params.weight);
  check.optional("dbias", params.dbias, params.x.dtype, {features});
}

void validate(const GatedActivationBackwardParams& params) {
  const OperandChecks check(GatedActivationBackwardParams::kName);
  check.leading("gate", params.gate, 2);
  check.like("up", params.up, params.gate);
  check.like("dout", params.dout, params.gate);
  check.like("dgate", params.dgate, params.gate);
  check.like("dup", params.dup, params.gate);
}

}  // namespace plumbline
