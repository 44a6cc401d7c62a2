#include <fmt/format.h>

#include <algorithm>
#include <cmath>
#include <map>
#include <tuple>
#include <utility>

#include "harness/report/chart.h"
#include "harness/report/verify_report.h"

namespace plumbline {
namespace {

// Blue deepens up to the budget; past it, amber turns to dark red over three decades.
std::string heat_colour(double error_over_budget) {
  if (error_over_budget <= 1)
    return fmt::format("hsl(212 55% {:.0f}%)", 95 - 33 * error_over_budget);
  const double depth = std::min(std::log10(error_over_budget) / 3, 1.0);
  return fmt::format("hsl({:.0f} 88% {:.0f}%)", 36 * (1 - depth), 55 - 20 * depth);
}

pugi::xml_node add_box(pugi::xml_node svg, double x, double y, double width, double height,
                       const std::string& fill) {
  return add_element(svg, "rect",
                     {{"x", svg_number(x)},
                      {"y", svg_number(y)},
                      {"width", svg_number(width)},
                      {"height", svg_number(height)},
                      {"fill", fill}});
}

pugi::xml_node add_caption(pugi::xml_node svg, double x, double y, const std::string& text,
                           const char* anchor = "start") {
  return add_element(svg, "text",
                     {{"x", svg_number(x)}, {"y", svg_number(y)}, {"text-anchor", anchor}}, text);
}

void add_heat_key(pugi::xml_node svg, double x, double y) {
  for (const double value : {0.0, 0.5, 1.0, 1.1, 10.0, 100.0, 1000.0}) {
    add_box(svg, x, y, 14, 12, heat_colour(value));
    add_caption(svg, x + 18, y + 10, fmt::format("{:g}", value));
    x += 54;
  }
}

// The tensors of all layers in one order. Layers differ: some have experts, and some no K or V.
std::vector<std::string> layer_columns(const VerifyResult& result, const std::string& side,
                                       bool backward) {
  std::vector<std::string> columns;
  auto previous = columns.end();
  int layer = kNoLayer;
  for (const TensorCheck& check : result.checks) {
    if (check.backend != side || check.basis == Basis::chained || check.layer == kNoLayer) continue;
    if (check.backward != backward) continue;
    const bool starts_layer = std::exchange(layer, check.layer) != check.layer;
    const auto found = std::ranges::find(columns, name_in_layer(check));
    previous =
        found != columns.end()
            ? found
            : columns.insert(starts_layer ? columns.begin() : previous + 1, name_in_layer(check));
  }
  return columns;
}

// "self_attn.q_proj.weight.grad" becomes "q_proj.weight".
std::string column_caption(std::string name) {
  if (name.starts_with("router.")) return name;
  if (name.ends_with(".grad")) name.erase(name.rfind('.'));
  const bool qualified =
      name.ends_with(".weight") || name.ends_with(".bias") || name.ends_with(".dx");
  return name.substr(name.rfind('.', qualified ? name.rfind('.') - 1 : std::string::npos) + 1);
}

void add_heat_map(pugi::xml_node parent, const VerifyResult& result, const std::string& side,
                  bool backward) {
  std::vector<std::string> columns = layer_columns(result, side, backward);
  if (!backward && std::ranges::count(columns, "output") == 0) columns.emplace_back("output");
  const auto worst = worst_checks(result, [&](const TensorCheck& check) {
    return std::tuple(check.backend, check.basis == Basis::chained, layer_label(check),
                      check.layer == kNoLayer ? "output" : name_in_layer(check));
  });
  std::vector<std::string> rows = layer_labels(result);
  std::erase_if(rows,
                [&](const std::string& row) { return row.ends_with(" backward") != backward; });
  if (rows.empty()) return;

  constexpr double kLetter = 6.5;
  const double top = backward ? 195 : 150;  // room for the captions
  constexpr double kRow = 16;
  const auto longest = static_cast<double>(std::ranges::max(rows, {}, &std::string::size).size());
  const double left = std::max(100.0, 12 + kLetter * longest);
  const double step =
      std::max(17.0, 420.0 / static_cast<double>(std::max<size_t>(columns.size(), 1)));
  const double bottom = top + kRow * static_cast<double>(rows.size());
  const pugi::xml_node svg = add_svg(
      parent, (side.empty() ? "The dump" : "Back end " + side) + (backward ? ": gradients" : ""),
      left + step * static_cast<double>(columns.size()) + 80, bottom + 30);
  for (size_t row = 0; row < rows.size(); ++row)
    add_caption(svg, left - 6, top + kRow * static_cast<double>(row) + 12, rows[row], "end");
  double x = left;
  for (const std::string& name : columns) {
    add_caption(svg, x + step / 2, top - 5, column_caption(name)).append_attribute("transform") =
        fmt::format("rotate(-55 {:.1f} {})", x + step / 2, top - 5).c_str();
    for (size_t row = 0; row < rows.size(); ++row) {
      const auto found = worst.find({side, false, rows[row], name});
      if (found == worst.end()) continue;
      const TensorCheck* check = found->second;
      const double value = check->verdict.error_over_budget;
      pugi::xml_node box = add_box(svg, x, top + kRow * static_cast<double>(row), step - 1,
                                   kRow - 1, heat_colour(value));
      add_element(
          box, "title", {},
          fmt::format("{}, step {}: {}", check->tensor, check->step, format_over_budget(value)));
      if (result.first && result.first->check.tensor == check->tensor &&
          result.first->check.backend == side) {
        box.append_attribute("style") = "stroke:var(--ink);stroke-width:2";
      }
    }
    x += step;
  }
  add_heat_key(svg, left, bottom + 12);
}

void add_error_picture(pugi::xml_node parent, const ErrorPicture& picture) {
  constexpr double kLeft = 70;
  constexpr double kTop = 22;
  constexpr double kWidth = 1060;
  const double height = std::min(288.0, 24.0 * static_cast<double>(picture.rows));
  const pugi::xml_node svg = add_svg(parent, "Error over budget, by token and channel",
                                     kLeft + kWidth + 10, kTop + height + 50);
  const pugi::xml_node cells = add_element(svg, "g", {{"shape-rendering", "crispEdges"}});
  const double dx = kWidth / static_cast<double>(picture.columns);
  const double dy = height / static_cast<double>(picture.rows);
  for (int64_t row = 0; row < picture.rows; ++row) {
    // Few colours, so that neighbours merge and the page stays small.
    const auto colour = [&](int64_t column) {
      const double value = picture.cells[row * picture.columns + column];
      return heat_colour(value <= 1 ? std::round(value * 2) / 2
                                    : 1.1 * std::exp2(std::floor(std::log2(value))));
    };
    for (int64_t first = 0, end = 0; first < picture.columns; first = end) {
      while (end < picture.columns && colour(end) == colour(first)) ++end;
      add_box(cells, kLeft + dx * static_cast<double>(first), kTop + dy * static_cast<double>(row),
              dx * static_cast<double>(end - first) + 0.2, dy + 0.2, colour(first));
    }
  }
  for (int64_t head = 0; picture.heads > 1 && head < picture.heads; ++head) {
    const double x =
        kLeft + kWidth * static_cast<double>(head) / static_cast<double>(picture.heads);
    if (head > 0) add_box(svg, x - 0.5, kTop, 1, height, "var(--ink)");
    if (head % (picture.heads / 17 + 1) == 0)
      add_caption(svg, x + 3, kTop - 6, fmt::format("head {}", head));
  }
  add_caption(svg, kLeft - 6, kTop + 11, "token 0", "end");
  if (picture.tokens > 1)
    add_caption(svg, kLeft - 6, kTop + height, fmt::to_string(picture.tokens - 1), "end");
  add_caption(svg, kLeft, kTop + height + 15, "channel 0");
  add_caption(svg, kLeft + kWidth, kTop + height + 15, fmt::to_string(picture.channels - 1), "end");
  add_heat_key(svg, kLeft, kTop + height + 28);
}

void add_drift_chart(pugi::xml_node parent, const VerifyResult& result) {
  Chart chart{.caption = "Relative L2 distance from an fp64 run of the whole model",
              .x = {.title = "layer (after the last come the final norm and the logits)"},
              .y = {.title = "drift", .spacing = Spacing::log10},
              .width = 1140};
  const auto add_series = [&](const std::string& name, const ChainedRun& run, auto&& value_of) {
    ChartSeries series{name, static_cast<int>(chart.series.size())};
    const auto first = std::ranges::find_if(run.drift, [&](const Drift& drift) {
      const auto check = std::ranges::find(result.checks, drift.tensor, &TensorCheck::tensor);
      return check != result.checks.end() && check->layer != kNoLayer &&
             name_in_layer(*check) == "output";
    });
    for (auto drift = first; drift != run.drift.end(); ++drift) {
      const double value = value_of(*drift);
      if (value > 0 && std::isfinite(value)) {
        series.points.push_back({static_cast<double>(drift - first), value, "",
                                 fmt::format("{}: {:.2g}", drift->tensor, value)});
      }
    }
    if (!series.points.empty()) chart.series.push_back(std::move(series));
  };
  for (const ChainedRun& run : result.chained) {
    add_series(run.backend, run, [](const Drift& drift) { return drift.backend; });
    add_series("typical of " + run.backend + "'s declared rounding", run,
               [](const Drift& drift) { return drift.emulated; });
  }
  add_series("the dump", result.chained[0],
             [](const Drift& drift) { return drift.dump.value_or(0); });
  add_chart(parent, std::move(chart));
}

}  // namespace

std::string verify_html(const VerifyResult& result) {
  Page page("Verify", verify_headline(result),
            verdict_tone(result.first.has_value(), result.shortfall.has_value()));
  add_facts(page.header(), verify_facts(result));
  if (result.first) {
    const pugi::xml_node section = page.add_section("The first wrong tensor");
    add_facts(section, first_wrong_facts(*result.first));
    if (!result.first->diagnosis.picture.cells.empty())
      add_error_picture(section, result.first->diagnosis.picture);
  }

  const pugi::xml_node isolated = page.add_section("Each op on the dump's own inputs");
  add_paragraph(isolated,
                "Error over budget, the worst of all steps. Blue is rounding, amber and red are "
                "wrong, and blank is unchecked or absent.",
                Tone::muted);
  const pugi::xml_node maps = add_element(isolated, "div", {{"class", "charts"}});
  for (const bool backward : {false, true}) {
    for (const std::string& side : checked_sides(result))
      add_heat_map(maps, result, side, backward);
  }

  if (!result.chained.empty()) add_drift_chart(page.add_section("Drift by depth"), result);
  const pugi::xml_node layers = page.add_section("By layer");
  for (const std::string& remark : verify_remarks(result))
    add_paragraph(layers, remark, Tone::muted);
  add_table(layers, layer_table(result));
  return page.html();
}

}  // namespace plumbline
