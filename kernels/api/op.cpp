#include "kernels/api/op.h"

#include <optional>
#include <stdexcept>
#include <string>

namespace plumbline {

std::string_view name_of(const Op& op) {
  return std::visit([](const auto& params) { return params.kName; }, op);
}

DType dtype_of(const Op& op) {
  std::optional<DType> first;
  std::visit(
      [&](const auto& params) {
        if constexpr (requires { params.dtype(); }) first = params.dtype();
      },
      op);
  for_each_tensor(op, [&](std::string_view, const TensorView& view, Role role) {
    if (role == Role::output && !first) first = view.dtype;
  });
  return first.value();
}

void validate(const Op& op) {
  std::visit([](const auto& params) { validate(params); }, op);
}

bool is_recurrent(const Op& op) {
  return std::visit(
      [](const auto& params) {
        return requires { params.kIsRecurrent; };
      },
      op);
}

TensorView state_layout(const Op& op) {
  return std::visit(
      [](const auto& params) {
        if constexpr (requires { params.kIsRecurrent; }) return params.state_layout();
        return TensorView{};
      },
      op);
}

std::vector<Op> blank_ops() {
  return []<size_t... kIndex>(std::index_sequence<kIndex...>) {
    return std::vector<Op>{Op(std::in_place_index<kIndex>)...};
  }
  (std::make_index_sequence<std::variant_size_v<Op>>());
}

std::vector<std::string> op_names() {
  std::vector<std::string> names;
  for (const Op& op : blank_ops()) names.emplace_back(name_of(op));
  return names;
}

const TensorView& operand(const Op& op, std::string_view name) {
  const TensorView* found = nullptr;
  for_each_field(op, [&](std::string_view field, const TensorView& view, Role) {
    if (field == name) found = &view;
  });
  if (found == nullptr) {
    throw std::invalid_argument(std::string(name_of(op)) + " has no operand " + std::string(name));
  }
  return *found;
}

TensorView& operand(Op& op, std::string_view name) {
  return const_cast<TensorView&>(operand(static_cast<const Op&>(op), name));
}

}  // namespace plumbline
