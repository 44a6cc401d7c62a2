#include "harness/report/suite_view.h"

#include <fmt/format.h>
#include <fmt/ranges.h>

#include <algorithm>

namespace plumbline {
namespace {

// A case leaves out an optional axis that has its fallback. Null if it has no such axis at all.
const AxisValue* shown_value(const Case& c, const std::string& axis) {
  for (const auto& [name, value] : c.params) {
    if (name == axis) return &value;
  }
  for (const WorkloadSpec& workload : workload_specs()) {
    if (workload.name != c.workload) continue;
    for (const AxisSpec& spec : workload.axes) {
      if (spec.name == axis && spec.optional) return &spec.fallback;
    }
  }
  return nullptr;
}

bool is_size_axis(const Case& c, const std::string& axis) {
  return std::get_if<int64_t>(shown_value(c, axis)) != nullptr;
}

void split_axes(SuiteView& view) {
  const CaseResult& first = *view.results.front();
  std::vector<std::string> axes;
  for (const CaseResult* result : view.results) {
    for (const auto& param : result->spec.params) {
      const bool applies = shown_value(first.spec, param.first) != nullptr;
      if (applies && std::ranges::count(axes, param.first) == 0) axes.push_back(param.first);
    }
  }
  std::vector<std::string> constant;
  for (const std::string& axis : axes) {
    const bool varies = std::ranges::any_of(view.results, [&](const CaseResult* result) {
      return axis_text(result->spec, axis) != axis_text(first.spec, axis);
    });
    (varies ? view.varying : constant).push_back(axis);
  }
  view.shared = axes_text(first.spec, constant);
  view.several_backends = std::ranges::any_of(
      view.results, [&](const CaseResult* result) { return result->backend != first.backend; });
  if (!view.several_backends)
    view.shared += (view.shared.empty() ? "on " : ", on ") + first.backend;
}

}  // namespace

std::vector<SuiteView> suite_views(const std::vector<CaseResult>& results) {
  std::vector<SuiteView> views;
  for (const CaseResult& result : results) {
    auto view = std::ranges::find(views, result.spec.suite, &SuiteView::name);
    if (view == views.end()) view = views.insert(view, {result.spec.suite});
    view->results.push_back(&result);
  }
  for (SuiteView& view : views) split_axes(view);
  return views;
}

std::string axis_text(const Case& c, const std::string& axis) {
  const AxisValue* value = shown_value(c, axis);
  return value != nullptr ? to_string(*value) : "";
}

std::string axes_text(const Case& c, const std::vector<std::string>& axes) {
  std::vector<std::string> parts;
  for (const std::string& axis : axes) {
    const std::string value = axis_text(c, axis);
    if (value.empty() || value == "plain" || value == "random") continue;
    parts.push_back(is_size_axis(c, axis) ? fmt::format("{} {}", axis, value) : value);
  }
  return fmt::format("{}", fmt::join(parts, ", "));
}

std::string short_name(const SuiteView& view, const CaseResult& result) {
  std::string axes = axes_text(result.spec, view.varying);
  // Left unsaid elsewhere, but here it is all that tells this case apart.
  if (axes.empty() && !view.varying.empty()) axes = axis_text(result.spec, view.varying.front());
  return fmt::format("{}{}{} on {}", view.name, axes.empty() ? "" : " ", axes, result.backend);
}

std::vector<Column> identity_columns(const SuiteView& view) {
  std::vector<Column> columns;
  columns.reserve(view.varying.size() + 1);
  for (const std::string& axis : view.varying) {
    columns.push_back({axis, is_size_axis(view.results.front()->spec, axis)});
  }
  if (view.several_backends) columns.push_back({"backend"});
  return columns;
}

std::vector<Cell> identity_cells(const SuiteView& view, const CaseResult& result) {
  std::vector<Cell> cells;
  cells.reserve(view.varying.size() + 1);
  for (const std::string& axis : view.varying) cells.emplace_back(axis_text(result.spec, axis));
  if (view.several_backends) cells.emplace_back(result.backend);
  return cells;
}

}  // namespace plumbline
