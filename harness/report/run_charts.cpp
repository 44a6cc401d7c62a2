#include <fmt/format.h>
#include <fmt/ranges.h>

#include <algorithm>
#include <cmath>
#include <map>
#include <set>

#include "harness/report/suite_view.h"
#include "harness/report/text.h"

namespace plumbline {
namespace {

std::string joined_parts(std::vector<std::string> parts) {
  std::erase(parts, "");
  return fmt::format("{}", fmt::join(parts, ", "));
}

ChartPoint point_for(const SuiteView& view, const CaseResult& result, const Timing& timing) {
  const bool wrong = result.status != Status::passed;
  return {.tooltip =
              fmt::format("{}: {}, {} of the roof, {}{}", short_name(view, result),
                          format_seconds(timing.median_s), format_percent(timing.roofline_fraction),
                          result.kernel, wrong ? " (wrong)" : ""),
          .hollow = wrong || !timing.flags.empty()};
}

// The varying sizes, the one with the most values first.
std::vector<std::string> swept_sizes(const SuiteView& view) {
  std::map<std::string, std::set<int64_t>> values;
  for (const CaseResult* result : view.results) {
    for (const auto& [axis, value] : result->spec.params) {
      if (const auto* number = std::get_if<int64_t>(&value)) values[axis].insert(*number);
    }
  }
  std::vector<std::string> axes = view.varying;
  std::erase_if(axes, [&](const std::string& axis) {
    return values[axis].size() < 2 || values[axis].contains(0);
  });
  std::ranges::stable_sort(axes, std::greater{},
                           [&](const std::string& axis) { return values[axis].size(); });
  return axes;
}

// Whether `axis` only repeats `other`, as kv_len does q_len in a prefill.
bool is_tied(const Case& c, const std::string& axis, const std::string& other) {
  return axis.ends_with("_len") && other.ends_with("_len") &&
         axis_text(c, axis) == axis_text(c, other);
}

// The size that the suite sweeps most, then whatever else sets this case apart from the first.
std::string roofline_label(const SuiteView& view, const std::vector<std::string>& sizes,
                           const Case& c) {
  const std::string main = sizes.empty() ? "" : sizes.front();
  std::vector<std::string> axes = {main};
  for (const std::string& axis : view.varying) {
    if (axis == main || axis == "dtype" || is_tied(c, axis, main)) continue;
    if (axis_text(c, axis) != "1") axes.push_back(axis);
  }
  return axes_text(c, axes);
}

using RoofSamples = std::map<std::string, std::vector<double>>;

// Each roof's median reading in G units, highest first. Roofs too close to tell apart share a line.
std::vector<std::pair<std::string, double>> distinct_roofs(const RoofSamples& samples) {
  std::multimap<double, std::string, std::greater<>> sorted;
  for (const auto& [name, rates] : samples) sorted.emplace(median(rates) * 1e-9, name);
  std::vector<std::pair<std::string, double>> roofs;
  for (const auto& [rate, name] : sorted) {
    if (!roofs.empty() && rate > 0.95 * roofs.back().second) {
      roofs.back().first += ", " + name;
    } else {
      roofs.emplace_back(name, rate);
    }
  }
  return roofs;
}

void add_roofs(Chart& chart, const RoofSamples& bandwidth_samples,
               const RoofSamples& peak_samples) {
  const auto bandwidths = distinct_roofs(bandwidth_samples);
  const auto peaks = distinct_roofs(peak_samples);
  const double widest = bandwidths.front().second;
  const double highest = peaks.front().second;
  chart.fit();
  // Room on both sides of the ridge, and for labels.
  chart.x.include(std::min(chart.x.low, peaks.back().second / widest / 4));
  chart.x.include(std::max(chart.x.high, highest / bandwidths.back().second * 3));
  chart.y.include(highest);
  chart.y.include(chart.x.low * bandwidths.back().second * 1.45);

  double label_at = 0.03;
  for (const auto& [name, rate] : bandwidths) {
    chart.guides.push_back({fmt::format("{} {} GB/s", name, format_number(rate)),
                            {chart.x.low, chart.x.low * rate},
                            {highest / rate, highest},
                            rate != widest,
                            std::exchange(label_at, label_at + 0.3)});
  }

  for (const auto& [name, rate] : peaks) {
    chart.guides.push_back({fmt::format("{} peak {} GFLOP/s", name, format_number(rate)),
                            {rate / widest, rate},
                            {chart.x.high, rate},
                            rate != highest,
                            0.99,
                            rate != highest});
  }
}

struct DeviceRoofline {
  Chart chart{.x = {"arithmetic intensity (FLOP per byte)", Spacing::log10},
              .y = {"GFLOP/s", Spacing::log10},
              .width = 1150,
              .height = 480};
  RoofSamples bandwidths;
  RoofSamples peaks;
};

std::string size_tick(double size) {
  return size >= 1024 ? fmt::format("{:g}k", size / 1024)
         : size < 1   ? ""
                      : fmt::format("{:g}", size);
}

std::string seconds_tick(double seconds) {
  if (seconds < 0.999e-3) return fmt::format("{:g} us", seconds * 1e6);
  return seconds < 0.999 ? fmt::format("{:g} ms", seconds * 1e3) : fmt::format("{:g} s", seconds);
}

// `covered` are the axes that have a chart already. Only the first chart shows lone points.
Chart sweep_chart(const SuiteView& view, const std::string& axis,
                  const std::vector<std::string>& covered, bool share) {
  Chart chart{.caption = (share ? "Share of the roof by " : "Time by ") + axis,
              .x = {axis, Spacing::log2, size_tick},
              .y = {"time", Spacing::log10, seconds_tick}};
  if (share) {
    chart.y = {"share of the roof", Spacing::linear, percent_tick};
    chart.y.include(1);
  }
  for (const CaseResult* result : view.results) {
    const Case& c = result->spec;
    const auto tied = [&](const std::string& other) { return is_tied(c, other, axis); };
    if (!result->timing || std::ranges::any_of(covered, tied)) continue;
    std::vector<std::string> others = view.varying;
    std::erase_if(others, [&](const std::string& other) { return other == axis || tied(other); });
    const Timing& timing = *result->timing;
    ChartPoint point = point_for(view, *result, timing);
    point.x = std::strtod(axis_text(c, axis).c_str(), nullptr);
    point.y = share ? timing.roofline_fraction : timing.median_s;
    chart.series_named(joined_parts({result->backend, axes_text(c, others)}))
        .points.push_back(point);
  }

  if (!covered.empty()) {
    std::erase_if(chart.series, [](const ChartSeries& series) { return series.points.size() < 2; });
  }
  int style = 0;
  for (ChartSeries& series : chart.series) {
    series.style = style++;
    std::ranges::sort(series.points, {}, &ChartPoint::x);
  }
  return chart;
}

}  // namespace

std::vector<Chart> roofline_charts(const std::vector<SuiteView>& views) {
  std::map<std::string, DeviceRoofline> devices;
  for (const SuiteView& view : views) {
    const std::vector<std::string> sizes = swept_sizes(view);
    for (const CaseResult* result : view.results) {
      if (!result->timing || result->flops <= 0 || result->bytes <= 0) continue;
      const Timing& timing = *result->timing;
      if (!timing.roofs.known()) continue;
      DeviceRoofline& device = devices[result->device];
      const std::string dtype = axis_text(result->spec, "dtype");
      device.bandwidths[timing.roofs.memory].push_back(timing.roofs.bytes_per_s);
      device.peaks[dtype].push_back(timing.roofs.flops_per_s);

      ChartPoint point = point_for(view, *result, timing);
      point.x = result->flops / result->bytes;
      point.y = result->flops / timing.median_s * 1e-9;
      point.stem_to = result->flops / timing.roofs.seconds_for(result->flops, result->bytes) * 1e-9;
      if (views.size() == 1) point.label = roofline_label(view, sizes, result->spec);
      ChartSeries& series = device.chart.series_named(
          joined_parts({result->backend, views.size() == 1 ? dtype : view.name}));
      if (views.size() > 1 && series.points.empty()) point.label = series.name;
      series.joined = false;
      series.points.push_back(point);
    }
  }
  std::vector<Chart> charts;
  for (auto& [name, device] : devices) {
    device.chart.caption =
        "Roofline of " + name + "; each stem ends at the roof that its case was judged by";
    add_roofs(device.chart, device.bandwidths, device.peaks);
    charts.push_back(std::move(device.chart));
  }
  return charts;
}

std::vector<Chart> sweep_charts(const SuiteView& view) {
  std::vector<Chart> charts;
  std::vector<std::string> covered;
  for (const std::string& axis : swept_sizes(view)) {
    for (const bool share : {false, true}) {
      Chart chart = sweep_chart(view, axis, covered, share);
      if (!chart.series.empty()) charts.push_back(std::move(chart));
    }
    covered.push_back(axis);
  }
  return charts;
}

}  // namespace plumbline
