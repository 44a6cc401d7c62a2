#pragma once

#include <cstdint>
#include <functional>
#include <map>
#include <pugixml.hpp>
#include <string>
#include <vector>

namespace plumbline {

enum class Spacing : uint8_t { linear, log10, log2 };

// One axis of a chart: the range that holds its values, and where its ticks go.
struct Scale {
  std::string title;
  Spacing spacing = Spacing::linear;
  std::function<std::string(double)> format;  // of a tick; "%g" if there is none
  double low = 0;
  double high = 0;  // equal to `low` until a value has been included

  // A linear scale keeps its `low`. Values on a logarithmic one must be positive.
  void include(double value);
  // From 0 at the start of the axis to 1 at its end.
  double position(double value) const;
  std::vector<double> ticks() const;
};

struct ChartPoint {
  double x = 0;
  double y = 0;
  std::string label;  // written beside it, where there is room
  std::string tooltip;
  bool hollow = false;  // not to be trusted
  double stem_to = 0;   // if set, a stem joins it to a tick at this y
};

struct ChartSeries {
  std::string name;  // for the legend
  int style = 0;     // picks the colour and the marker
  bool joined = true;
  std::vector<ChartPoint> points;
};

// A straight line with its name along it, such as a roof.
struct ChartGuide {
  std::string label;
  ChartPoint from;
  ChartPoint to;
  bool dashed = false;
  double label_at = 1;  // 0 is at `from`, and 1 at `to`
  bool label_below = false;
};

struct Chart {
  std::string caption;
  Scale x;
  Scale y;
  double width = 560;
  double height = 320;
  std::vector<ChartSeries> series;
  std::vector<ChartGuide> guides;
  std::map<std::string, size_t> places;  // of the series that `series_named` started

  // Finds it, or starts it in the next style. Not for use once a series has been removed.
  ChartSeries& series_named(const std::string& name);
  // Widens both scales to hold every point. Points that a logarithmic scale cannot show are
  // dropped.
  void fit();
};

// Fits the chart, and draws it as inline SVG with its legend.
void add_chart(pugi::xml_node parent, Chart chart);

// "50%" for 0.5.
std::string percent_tick(double share);

}  // namespace plumbline
