#pragma once

#include <string_view>
#include <variant>

#include "kernels/api/all_reduce_params.h"
#include "kernels/api/backward.h"
#include "kernels/api/expert_params.h"
#include "kernels/api/hadamard.h"
#include "kernels/api/params.h"

namespace plumbline {

using Op = std::variant<AttentionParams, RopeParams, CacheAppendParams, RmsNormParams, LinearParams,
                        EmbeddingParams, GatedActivationParams, AddParams, ScaleParams,
                        HadamardParams, TopKParams, RouteWeightsParams, ExpertsParams,
                        AttentionBackwardParams, RopeBackwardParams, RmsNormBackwardParams,
                        LinearBackwardParams, GatedActivationBackwardParams, AllReduceParams>;

// Calls visit(name, view, role) for each tensor of an Op or const Op, the absent ones too.
void for_each_field(auto& op, auto&& visit) {
  std::visit([&](auto& params) { params.tensors(params, visit); }, op);
}

// The same for the tensors that are present.
void for_each_tensor(auto& op, auto&& visit) {
  for_each_field(op, [&](std::string_view name, auto& view, Role role) {
    if (view) visit(name, view, role);
  });
}

// Calls visit(name, value) for each scalar.
void for_each_scalar(auto& op, auto&& visit) {
  std::visit([&](auto& params) { params.scalars(params, visit); }, op);
}

std::string_view name_of(const Op& op);
// The dtype of the op's first output; for the two routing ops, that of the logits, and for the
// cache append that of the new keys.
DType dtype_of(const Op& op);
void validate(const Op& op);
bool has_wide_residual(const Op& op);

TensorView& operand(Op& op, std::string_view name);
const TensorView& operand(const Op& op, std::string_view name);

}  // namespace plumbline
