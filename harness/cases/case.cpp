#include "harness/cases/case.h"

#include <fmt/format.h>

#include <algorithm>

#include "harness/base/input_error.h"
#include "harness/base/text.h"
#include "harness/cases/workload_spec.h"

namespace plumbline {
namespace {

auto find_axis(auto& params, std::string_view axis) {
  return std::ranges::find_if(params, [&](const auto& param) { return param.first == axis; });
}

const AxisValue& axis_value(const Case& c, std::string_view axis) {
  const auto found = find_axis(c.params, axis);
  if (found != c.params.end()) return found->second;
  for (const AxisSpec& spec : workload_spec(c.workload).axes) {
    if (spec.optional && spec.name == axis) return spec.fallback;
  }
  throw std::out_of_range(fmt::format("{} has no axis {}", c.workload, axis));
}

std::vector<std::string> joined_names(const std::string& text) { return split_at(text + '+', '+'); }

void check_axis_value(const AxisSpec& axis, const AxisValue& value) {
  const std::string text = to_string(value);
  if (axis.choices.empty()) {
    const int64_t* number = std::get_if<int64_t>(&value);
    if (number == nullptr || *number < axis.min || *number > axis.max) {
      throw InputError(fmt::format("{} is '{}', but must be a whole number from {} to {}",
                                   axis.name, text, axis.min, axis.max));
    }
    return;
  }
  for (const std::string& name : axis.name == "variant" ? joined_names(text) : std::vector{text}) {
    if (std::ranges::count(axis.choices, name) == 0)
      throw InputError(unknown_name(axis.name, name, axis.choices));
  }
}

}  // namespace

std::string to_string(const AxisValue& value) {
  return std::visit([](const auto& held) { return fmt::to_string(held); }, value);
}

bool Case::has(std::string_view axis) const { return find_axis(params, axis) != params.end(); }

int64_t Case::number(std::string_view axis) const {
  return std::get<int64_t>(axis_value(*this, axis));
}

const std::string& Case::text(std::string_view axis) const {
  return std::get<std::string>(axis_value(*this, axis));
}

DType Case::dtype() const {
  for (const DType dtype : kComputeDTypes) {
    if (name_of(dtype) == text("dtype")) return dtype;
  }
  throw std::out_of_range("unresolved dtype " + text("dtype"));
}

bool Case::has_variant(std::string_view variant) const {
  return std::ranges::count(joined_names(text("variant")), variant) > 0;
}

Case Case::with(std::string_view axis, AxisValue value) const {
  Case changed = *this;
  if (has(axis)) {
    find_axis(changed.params, axis)->second = std::move(value);
  } else {
    changed.params.emplace_back(axis, std::move(value));
  }
  return changed;
}

std::string Case::name() const {
  std::string name = suite;
  for (const auto& [axis, value] : params) name += fmt::format("/{}:{}", axis, to_string(value));
  return name;
}

Case resolve(const Case& partial) {
  const WorkloadSpec& spec = workload_spec(partial.workload);
  Case resolved{partial.suite, partial.workload};
  std::vector<std::string> names;
  for (const AxisSpec& axis : spec.axes) {
    names.push_back(axis.name);
    resolved.params.emplace_back(
        axis.name, partial.has(axis.name) ? axis_value(partial, axis.name) : axis.fallback);
    check_axis_value(axis, resolved.params.back().second);
    if (axis.optional && resolved.params.back().second == axis.fallback) resolved.params.pop_back();
  }
  for (const auto& [axis, value] : partial.params) {
    if (std::ranges::count(names, axis) == 0) throw InputError(unknown_name("axis", axis, names));
  }
  try {
    validate(spec.layout(resolved));
  } catch (const std::invalid_argument& error) {
    throw InputError(error.what());
  }
  return resolved;
}

}  // namespace plumbline
