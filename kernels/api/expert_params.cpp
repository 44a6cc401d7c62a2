#include "kernels/api/expert_params.h"

#include <cmath>

#include "kernels/api/operand_checks.h"

namespace plumbline {
namespace {

void check_choices(const OperandChecks& check, const TensorView& choices, int64_t tokens,
                   int64_t experts) {
  check.that(
      choices.rank == 2 && choices.width() > 0 && choices.width() <= experts,
      "choices is " + describe(choices) + ", not 1 to " + std::to_string(experts) + " per token");
  check.shaped("choices", choices, DType::i32, {tokens, choices.width()});
}

void check_mxfp4(const OperandChecks& check, const std::string& name, const TensorView& blocks,
                 const TensorView& scales, int64_t experts, int64_t rows, int64_t depth) {
  check.that(depth % kMxfp4BlockValues == 0,
             "MXFP4 rows hold a multiple of 32 values, not " + std::to_string(depth));
  const int64_t count = depth / kMxfp4BlockValues;
  check.shaped(name, blocks, DType::u8, {experts, rows, count, kMxfp4BlockBytes});
  check.shaped(name + "_scales", scales, DType::u8, {experts, rows, count});
  check.that(count == 1 || blocks.strides[2] == kMxfp4BlockBytes,
             "the blocks in a row of " + name + " must be adjacent");
}

}  // namespace

void validate(const TopKParams& params) {
  const OperandChecks check(TopKParams::kName);
  check.leading("logits", params.logits, 2);
  check_choices(check, params.choices, params.logits.rows(), params.logits.width());
}

void validate(const RouteWeightsParams& params) {
  const OperandChecks check(RouteWeightsParams::kName);
  check.leading("logits", params.logits, 2);
  check_choices(check, params.choices, params.logits.rows(), params.logits.width());
  check.optional("expert_scales", params.expert_scales, params.logits.dtype,
                 {params.logits.width()});
  check.shaped("weights", params.weights, DType::f32,
               {params.logits.rows(), params.choices.width()});
}

void validate(const ExpertsParams& params) {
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
  if (params.gate_up_scales || params.down_scales) {
    check_mxfp4(check, "gate_up", params.gate_up, params.gate_up_scales, experts, 2 * inner,
                features);
    check_mxfp4(check, "down", params.down, params.down_scales, experts, features, inner);
  } else {
    check.shaped("gate_up", params.gate_up, dtype, {experts, 2 * inner, features});
    check.shaped("down", params.down, dtype, {experts, features, inner});
  }
  check.optional("gate_up_bias", params.gate_up_bias, dtype, {experts, 2 * inner});
  check.optional("down_bias", params.down_bias, dtype, {experts, features});
  check.that(std::isfinite(params.limit) && params.limit >= 0,
             "limit must be finite and not negative");
  check.that(std::isfinite(params.alpha) && params.alpha > 0, "alpha must be positive and finite");
  check.that(params.alpha == 1 || params.activation == Activation::silu, "alpha needs SiLU");
  check.that(std::isfinite(params.up_offset), "up_offset must be finite");
}

}  // namespace plumbline
