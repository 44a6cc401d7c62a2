#include "harness/cases/op_module.h"

#include <algorithm>

namespace plumbline {

const OpModule& module_of(const Op& op) {
  static const auto kModules = []<class... Params>(const std::variant<Params...>*) {
    return std::vector<OpModule>{make_module<Params>()...};
  }(&op);
  return kModules[op.index()];
}

std::vector<Rounding> roundings_to_try(const Op& op, Rounding declared) {
  if (!has_any(declared, kFittedRounding) || has(declared, Rounding::requantising_noise))
    return {declared};
  const OpModule& module = module_of(op);
  std::vector<Rounding> choices = {Rounding::none};
  if (has_any(declared, module.fitted_points)) choices = module.fittings(op, declared);
  for (size_t i = 0, own = choices.size(); i < own; ++i) {
    for (const Rounding cast : {Rounding::autocast_bf16, Rounding::autocast_fp16}) {
      if (has(declared, cast)) choices.push_back(choices[i] | cast);
    }
  }
  std::vector<Rounding> roundings;
  for (const Rounding choice : choices) {
    const Rounding whole = (declared & ~kFittedRounding) | choice;
    if (std::ranges::count(roundings, whole) == 0) roundings.push_back(whole);
  }
  return roundings;
}

const TensorView& first_operand(const Op& op) {
  const TensorView* first = nullptr;
  for_each_field(op, [&](std::string_view, const TensorView& view, Role) {
    if (first == nullptr) first = &view;
  });
  return *first;
}

std::optional<Op> piece_of(const Op& op) {
  return module_of(op).piece ? module_of(op).piece(op) : std::nullopt;
}

Op last_sequence_of(Op op, const std::vector<std::string_view>& whole) {
  for_each_tensor(op, [&](std::string_view name, TensorView& view, Role role) {
    if (role != Role::weight && std::ranges::count(whole, name) == 0)
      view = view.slice(0, view.shape[0] - 1, 1);
  });
  return op;
}

double size_in_bytes(const TensorView& view) {
  int64_t elements = view ? 1 : 0;
  for (int axis = 0; axis < view.rank; ++axis) {
    if (view.strides[axis] != 0) elements *= view.shape[axis];
  }
  return static_cast<double>(elements * size_of(view.dtype));
}

Work work_of(const Op& op) {
  Work work;
  for_each_tensor(op, [&](std::string_view, const TensorView& view, Role role) {
    (role == Role::output ? work.bytes_written : work.bytes_read) += size_in_bytes(view);
  });
  const OpModule& module = module_of(op);
  if (module.flops) work.flops = module.flops(op);
  if (module.count_work) module.count_work(op, work);
  return work;
}

}  // namespace plumbline
