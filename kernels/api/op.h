#pragma once

#include <string_view>

#include "kernels/api/op_table.h"

namespace plumbline {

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
// What the op computes in: its own dtype(), if it has one, or that of its first output.
DType dtype_of(const Op& op);
void validate(const Op& op);

bool is_recurrent(const Op& op);

// The shape of what a recurrent op carries from one step to the next.
TensorView state_layout(const Op& op);

// One of each op, with no tensors.
std::vector<Op> blank_ops();
std::vector<std::string> op_names();

TensorView& operand(Op& op, std::string_view name);
const TensorView& operand(const Op& op, std::string_view name);

}  // namespace plumbline
