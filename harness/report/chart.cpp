#include "harness/report/chart.h"

#include <fmt/format.h>

#include <algorithm>
#include <array>
#include <cmath>
#include <numbers>

#include "harness/report/page.h"
#include "harness/report/text.h"

namespace plumbline {
namespace {

constexpr int kSeriesColours = 9;
constexpr double kLetterWidth = 6.3;
constexpr size_t kMostLabelledPoints = 300;

struct Box {
  double left, top, right, bottom;

  bool overlaps(const Box& other) const {
    return left < other.right && other.left < right && top < other.bottom && other.top < bottom;
  }
  bool holds(const Box& other) const {
    return left <= other.left && other.right <= right && top <= other.top && other.bottom <= bottom;
  }
};

std::string colour_class(int style) { return fmt::format("s{}", style % kSeriesColours); }

// A disc, a square, a triangle or a diamond, so that series differ by more than colour.
pugi::xml_node add_mark(pugi::xml_node parent, double x, double y, int style, bool hollow) {
  constexpr std::array<const char*, 4> kShapes = {"m-4.5 0a4.5 4.5 0 1 0 9 0a4.5 4.5 0 1 0-9 0z",
                                                  "m-4-4h8v8h-8z", "m0-5.5l5.3 9.5h-10.6z",
                                                  "m0-5.5l5.5 5.5l-5.5 5.5l-5.5-5.5z"};
  return add_element(parent, "path",
                     {{"class", hollow ? "hollow" : "mark"},
                      {"d", fmt::format("M{:.1f} {:.1f}{}", x, y, kShapes[style % 4])}});
}

void add_line(pugi::xml_node parent, const std::string& classes, const Box& ends) {
  add_element(parent, "path",
              {{"class", classes},
               {"d", fmt::format("M{:.1f} {:.1f}L{:.1f} {:.1f}", ends.left, ends.top, ends.right,
                                 ends.bottom)}});
}

void add_text(pugi::xml_node parent, const std::string& text, double x, double y,
              const std::string& anchor, const std::string& classes = "", double degrees = 0) {
  add_element(
      parent, "text",
      {{"class", classes},
       {"text-anchor", anchor},
       {"transform", fmt::format("translate({:.1f} {:.1f}) rotate({:.1f})", x, y, degrees)}},
      text);
}

class ChartPainter {
 public:
  ChartPainter(pugi::xml_node parent, const Chart& chart)
      : chart_(chart),
        svg_(add_svg(parent, chart.caption, chart.width, chart.height)),
        plot_{68, 10, chart.width - 12, chart.height - 44} {}

  void paint() {
    paint_axes();
    for (const ChartGuide& guide : chart_.guides) paint_guide(guide);
    for (const ChartSeries& series : chart_.series) paint_series(series);
    for (const ChartSeries& series : chart_.series) {
      const pugi::xml_node group = add_element(svg_, "g", {{"class", colour_class(series.style)}});
      for (const ChartPoint& point : series.points) {
        if (!point.label.empty() && marks_ <= kMostLabelledPoints) paint_label(group, point);
      }
    }
    paint_legend();
  }

 private:
  double x_of(double value) const {
    return std::lerp(plot_.left, plot_.right, chart_.x.position(value));
  }
  double y_of(double value) const {
    return std::lerp(plot_.bottom, plot_.top, chart_.y.position(value));
  }

  void paint_axes() {
    const auto tick_text = [](const Scale& scale, double tick) {
      return scale.format ? scale.format(tick) : fmt::format("{:g}", tick);
    };
    const pugi::xml_node axes = add_element(svg_, "g", {{"class", "muted"}});
    for (const double tick : chart_.x.ticks()) {
      add_line(axes, "grid", {x_of(tick), plot_.top, x_of(tick), plot_.bottom});
      add_text(axes, tick_text(chart_.x, tick), x_of(tick), plot_.bottom + 17, "middle");
    }
    for (const double tick : chart_.y.ticks()) {
      add_line(axes, "grid", {plot_.left, y_of(tick), plot_.right, y_of(tick)});
      add_text(axes, tick_text(chart_.y, tick), plot_.left - 7, y_of(tick) + 4, "end");
    }
    add_element(
        axes, "path",
        {{"class", "frame"},
         {"d", fmt::format("M{} {}V{}H{}", plot_.left, plot_.top, plot_.bottom, plot_.right)}});
    add_text(axes, chart_.x.title, (plot_.left + plot_.right) / 2, chart_.height - 8, "middle");
    add_text(axes, chart_.y.title, 12, (plot_.top + plot_.bottom) / 2, "middle", "", -90);
  }

  void paint_guide(const ChartGuide& guide) {
    const Box ends{x_of(guide.from.x), y_of(guide.from.y), x_of(guide.to.x), y_of(guide.to.y)};
    add_line(svg_, guide.dashed ? "line dashed muted" : "line", ends);
    const double angle = std::atan2(ends.bottom - ends.top, ends.right - ends.left);
    // Along the line from its nearer end, and just clear of it.
    const double lift = guide.label_below ? -15 : 7;
    const double direction = guide.label_at < 0.5 ? 1 : -1;
    const double x = std::lerp(ends.left, ends.right, guide.label_at) + lift * std::sin(angle);
    const double y = std::lerp(ends.top, ends.bottom, guide.label_at) - lift * std::cos(angle);
    add_text(svg_, guide.label, x, y, direction > 0 ? "start" : "end",
             guide.dashed ? "label muted" : "label", angle * 180 / std::numbers::pi);
    for (int64_t letter = 0; letter <= code_points(guide.label); ++letter) {
      const double along = direction * kLetterWidth * static_cast<double>(letter);
      reserve(x + along * std::cos(angle), y - 4 + along * std::sin(angle));
    }
  }

  void paint_series(const ChartSeries& series) {
    const pugi::xml_node group = add_element(svg_, "g", {{"class", colour_class(series.style)}});
    std::string corners;
    for (const ChartPoint& point : series.points) {
      corners += fmt::format("{:.1f},{:.1f} ", x_of(point.x), y_of(point.y));
    }
    if (series.joined) add_element(group, "polyline", {{"class", "line"}, {"points", corners}});
    for (const ChartPoint& point : series.points) {
      if (point.stem_to != 0) paint_stem(group, point);
      const pugi::xml_node mark =
          add_mark(group, x_of(point.x), y_of(point.y), series.style, point.hollow);
      add_element(mark, "title", {}, point.tooltip);
      reserve(x_of(point.x), y_of(point.y));
      ++marks_;
    }
  }

  void paint_stem(pugi::xml_node group, const ChartPoint& point) {
    const double x = x_of(point.x);
    const double end = y_of(point.stem_to);
    add_line(group, "stem", {x, y_of(point.y), x, end});
    add_line(group, "line tick", {x - 5, end, x + 5, end});
    reserve(x, end);
  }

  // The nearest free place to the right or left; a label with none stays in the tooltip.
  void paint_label(pugi::xml_node group, const ChartPoint& point) {
    const double x = x_of(point.x);
    const double y = y_of(point.y);
    const double width = kLetterWidth * static_cast<double>(code_points(point.label));
    for (const double drop : {0, 12, -12, 24, -24, 36, 48, 60, 72}) {
      for (const double side : {1, -1}) {
        const double edge = x + side * (9 + std::abs(drop) / 2);
        const Box box{std::min(edge, edge + side * width), y + drop - 6,
                      std::max(edge, edge + side * width), y + drop + 6};
        const auto in_the_way = [&](const Box& other) { return box.overlaps(other); };
        if (!plot_.holds(box) || std::ranges::any_of(taken_, in_the_way)) continue;
        if (drop != 0) add_line(group, "leader", {x, y, edge - 2 * side, y + drop});
        add_text(group, point.label, edge, y + drop + 4, side > 0 ? "start" : "end", "label");
        taken_.push_back(box);
        return;
      }
    }
  }

  void paint_legend() {
    const pugi::xml_node legend = add_element(svg_.parent(), "ul", {{"class", "legend"}});
    for (const ChartSeries& series : chart_.series) {
      if (series.name.empty()) continue;
      const pugi::xml_node item = add_element(legend, "li");
      const pugi::xml_node icon = add_element(
          item, "svg", {{"viewBox", "0 0 14 14"}, {"class", colour_class(series.style)}});
      add_mark(icon, 7, 7, series.style, false);
      add_element(item, "span", {}, series.name);
    }
  }

  void reserve(double x, double y) { taken_.push_back({x - 5, y - 5, x + 5, y + 5}); }

  const Chart& chart_;
  pugi::xml_node svg_;
  Box plot_;
  std::vector<Box> taken_;
  size_t marks_ = 0;
};

}  // namespace

std::string percent_tick(double share) { return fmt::format("{:g}%", 100 * share); }

ChartSeries& Chart::series_named(const std::string& name) {
  const auto [place, is_new] = places.try_emplace(name, series.size());
  if (is_new) series.push_back({name, static_cast<int>(series.size())});
  return series[place->second];
}

void Chart::fit() {
  const auto shows = [](const Scale& scale, double value) {
    return std::abs(value) < 1e30 && (scale.spacing == Spacing::linear || value > 0);
  };
  for (ChartSeries& one : series) {
    std::erase_if(one.points, [&](const ChartPoint& point) {
      return !shows(x, point.x) || !shows(y, point.y);
    });
    for (const ChartPoint& point : one.points) {
      x.include(point.x);
      y.include(point.y);
      if (point.stem_to != 0 && shows(y, point.stem_to)) y.include(point.stem_to);
    }
  }
}

void add_chart(pugi::xml_node parent, Chart chart) {
  chart.fit();
  if (chart.x.low < chart.x.high) ChartPainter(parent, chart).paint();
}

}  // namespace plumbline
