#include <fmt/format.h>

#include <algorithm>
#include <cmath>
#include <map>

#include "harness/report/chart.h"
#include "harness/report/page.h"
#include "harness/report/reports.h"
#include "harness/report/text.h"

namespace plumbline {
namespace {

constexpr size_t kMostTrendCharts = 200;

std::string short_commit(const StoredRun& run) {
  return run.commit.size() == 40 ? run.commit.substr(0, 12) : run.commit;
}

Table runs_table(const HistoryView& history) {
  Table table{{{"run", true}, {"date"}, {"commit"}, {"machine"}, {"verdict"}}};
  for (const StoredRun& run : history.runs) {
    table.rows.push_back({std::to_string(run.id), run.date, short_commit(run), run.machine,
                          run.passed ? Cell("passed", Tone::good) : Cell("failed", Tone::bad)});
  }
  return table;
}

Table steps_table(const HistoryView& history) {
  Table table{{{"began in run", true}, {"commits"}, {"change"}, {"case"}}};
  for (const Step& step : history.steps) {
    const bool better = step.change == "faster" || step.change == "passed";
    const double factor = std::max(step.time_ratio, 1 / step.time_ratio);
    table.rows.push_back(
        {std::to_string(step.began.id),
         short_commit(step.before) + ".." + short_commit(step.began),
         {factor > 1 ? fmt::format("{:.2f}x {}", factor, step.change) : "now " + step.change,
          better ? Tone::good : Tone::bad},
         step.name});
  }
  return table;
}

std::string history_headline(const HistoryView& history) {
  return counted(std::ssize(history.runs), "run") + ", " +
         counted(std::ssize(history.steps), "step change");
}

// Time and share of the roof on one scale, both as speed relative to the case's first run.
Chart trend_chart(const Trend& trend, const std::vector<Step>& steps) {
  const StoredRun& first_run = trend.points.front().run;
  std::string caption = trend.name + " on " + first_run.machine;
  std::ranges::replace(caption, '/', ' ');
  const auto whole = [](double tick) {
    return tick == std::floor(tick) ? fmt::to_string(tick) : "";
  };
  Chart chart{.caption = caption,
              .x = {"run", Spacing::linear, whole},
              .y = {"relative to the first run", Spacing::linear, percent_tick},
              .height = 240,
              .series = {{.name = "speed", .style = 8}, {.name = "share of the roof", .style = 0}}};
  const TrendPoint* first = nullptr;
  for (const TrendPoint& point : trend.points) {
    if (point.median_s <= 0) continue;
    if (first == nullptr) first = &point;
    ChartPoint drawn{.x = static_cast<double>(point.run.id),
                     .y = first->median_s / point.median_s,
                     .tooltip = fmt::format("{}, {}: {}, {} of the roof", short_commit(point.run),
                                            point.run.date, format_seconds(point.median_s),
                                            format_percent(point.roofline_fraction)),
                     .hollow = !point.run.passed};
    chart.series[0].points.push_back(drawn);
    drawn.y = point.roofline_fraction / first->roofline_fraction;
    for (const Step& step : steps) {
      if (step.began.id == point.run.id)
        drawn.label = step.change + " at " + short_commit(point.run);
    }
    chart.series[1].points.push_back(drawn);
  }
  chart.x.low = chart.x.high = static_cast<double>(first_run.id - 1);
  return chart;
}

}  // namespace

std::string history_terminal(const HistoryView& history) {
  std::string text = terminal_table(runs_table(history)) + '\n';
  if (!history.steps.empty()) text += terminal_table(steps_table(history)) + '\n';
  return text + history_headline(history) + ".\n";
}

std::string history_html(const HistoryView& history) {
  Page page("History", history_headline(history), Tone::plain);
  if (!history.steps.empty()) add_table(page.add_section("Step changes"), steps_table(history));

  std::map<std::string, std::vector<Step>> steps;
  for (const Step& step : history.steps) steps[step.name].push_back(step);
  std::vector<const Trend*> trends;
  trends.reserve(history.trends.size());
  for (const Trend& trend : history.trends) trends.push_back(&trend);
  std::stable_partition(trends.begin(), trends.end(),
                        [&](const Trend* trend) { return steps.contains(trend->name); });

  const pugi::xml_node section = page.add_section("Trends");
  add_paragraph(section,
                "Cases with a step come first. A hollow marker is a run that failed. Where speed "
                "moves and the share of the roof does not, the host drifted.",
                Tone::muted);
  if (trends.size() > kMostTrendCharts) {
    add_paragraph(section, fmt::format("{} of {} cases are drawn; --filter picks others.",
                                       kMostTrendCharts, trends.size()));
    trends.resize(kMostTrendCharts);
  }
  const pugi::xml_node grid = add_element(section, "div", {{"class", "charts"}});
  for (const Trend* trend : trends) add_chart(grid, trend_chart(*trend, steps[trend->name]));
  add_table(page.add_section("Runs"), runs_table(history));
  return page.html();
}

}  // namespace plumbline
