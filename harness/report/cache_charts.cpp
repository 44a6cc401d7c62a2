#include <fmt/format.h>

#include <algorithm>
#include <map>

#include "harness/report/suite_view.h"
#include "harness/report/text.h"

namespace plumbline {
namespace {

bool is_rotated(const Case& c) {
  return axis_text(c, "variant").find("rotated") != std::string::npos;
}

std::string cache_format_name(const Case& c) {
  const std::string cache = axis_text(c, "cache");
  return (cache == "native" ? axis_text(c, "dtype") : cache) + (is_rotated(c) ? ", rotated" : "");
}

Chart cache_chart(const SuiteView& view, const std::string& shape,
                  const std::vector<const CaseResult*>& results, bool by_bytes) {
  const double unit = by_bytes ? 1e-6 : 1e3;
  Chart chart{.caption = fmt::format("Cache error by {}{}{}", by_bytes ? "bytes" : "time",
                                     shape.empty() ? "" : ": ", shape),
              .x = {by_bytes ? "MB read and written" : "time (ms)", Spacing::linear},
              .y = {"relative error of the output", Spacing::log10, percent_tick}};
  chart.x.include(0);
  for (const CaseResult* result : results) {
    const std::string name =
        (view.several_backends ? result->backend + ", " : "") + cache_format_name(result->spec);
    ChartSeries& series = chart.series_named(name);
    series.joined = false;
    const double seconds = result->timing.value_or(Timing{}).median_s;
    series.points.push_back({.x = unit * (by_bytes ? result->bytes : seconds),
                             .y = result->cache_error.value_or(0),
                             .label = series.points.empty() ? name : "",
                             .tooltip = short_name(view, *result) + ": " + format_seconds(seconds),
                             .hollow = result->status != Status::passed});
  }
  return chart;
}

}  // namespace

std::vector<Chart> cache_charts(const SuiteView& view) {
  std::vector<std::string> shape_axes = view.varying;
  std::erase_if(shape_axes, [](const std::string& axis) {
    return axis == "cache" || axis == "page_size" || axis == "variant";
  });
  std::map<std::string, std::vector<const CaseResult*>> shapes;
  for (const CaseResult* result : view.results) {
    if (result->timing && result->cache_error > 0)
      shapes[axes_text(result->spec, shape_axes)].push_back(result);
  }
  std::vector<Chart> charts;
  const auto rotated = [](const CaseResult* result) { return is_rotated(result->spec); };
  const bool any_rotated = std::ranges::any_of(view.results, rotated);
  for (const auto& [shape, results] : shapes) {
    // Only where the rotation is weighed too, or there would be two charts for every case.
    if (any_rotated && std::ranges::none_of(results, rotated)) continue;
    if (results.size() < 2) continue;
    for (const bool by_bytes : {false, true})
      charts.push_back(cache_chart(view, shape, results, by_bytes));
  }
  return charts;
}

}  // namespace plumbline
