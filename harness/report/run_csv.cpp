#include <fmt/format.h>
#include <fmt/ranges.h>

#include <algorithm>

#include "harness/report/reports.h"
#include "harness/report/suite_view.h"

namespace plumbline {
namespace {

template <class Number>
std::string exact(std::optional<Number> value) {
  return value ? fmt::to_string(*value) : "";
}

// A column and one case's cell in it.
using CsvField = std::pair<Column, std::string>;

std::vector<CsvField> csv_fields(const CaseResult& result, const std::vector<std::string>& axes) {
  const Timing timing = result.timing.value_or(Timing{});
  const Ratio speedup = timing.speedup.value_or(Ratio{});
  const auto number = [](const char* name, bool known, double value) {
    return CsvField{{name, true}, known ? fmt::to_string(value) : ""};
  };
  const bool timed = result.timing.has_value();
  const bool placed = timing.roofs.known();

  std::vector<CsvField> fields = {{{"suite"}, result.spec.suite}};
  for (const std::string& axis : axes) fields.push_back({{axis}, axis_text(result.spec, axis)});
  fields.insert(fields.end(), {{{"backend"}, result.backend},
                               {{"kernel"}, result.kernel},
                               {{"status"}, name_of(result.status)},
                               {{"error_over_budget", true}, exact(result.error_over_budget)},
                               number("median_s", timed, timing.median_s),
                               number("spread", timed, timing.spread),
                               number("flops", true, result.flops),
                               number("bytes", true, result.bytes),
                               number("state_bytes", true, static_cast<double>(result.state_bytes)),
                               {{"bound"}, timing.bound},
                               number("roofline_fraction", placed, timing.roofline_fraction),
                               number("roof_bytes_per_s", placed, timing.roofs.bytes_per_s),
                               number("roof_flops_per_s", placed, timing.roofs.flops_per_s),
                               {{"speedup_over"}, timing.speedup_over},
                               number("speedup", timing.speedup.has_value(), speedup.estimate),
                               number("speedup_low", timing.speedup.has_value(), speedup.low),
                               number("speedup_high", timing.speedup.has_value(), speedup.high),
                               {{"gate"}, result.gate ? name_of(result.gate->change) : ""},
                               {{"flags"}, fmt::format("{}", fmt::join(timing.flags, " "))},
                               {{"reason"}, result.reason},
                               {{"compute_s", true}, exact(timing.compute_s)},
                               {{"communication_s", true}, exact(timing.communication_s)},
                               {{"cache_error", true}, exact(result.cache_error)},
                               {{"rows", true}, exact(result.rows)},
                               {{"judged_rows", true}, exact(result.judged_rows)},
                               {{"screened_rows", true}, exact(result.screened_rows)},
                               {{"rounding"}, result.rounding}});
  return fields;
}

}  // namespace

std::string run_csv(const RunResult& run) {
  std::vector<std::string> axes;
  for (const CaseResult& result : run.cases) {
    for (const auto& param : result.spec.params) {
      if (std::ranges::count(axes, param.first) == 0) axes.push_back(param.first);
    }
  }
  Table table;
  for (const CsvField& field : csv_fields({}, axes)) table.columns.push_back(field.first);
  for (const CaseResult& result : run.cases) {
    std::vector<Cell>& row = table.rows.emplace_back();
    for (CsvField& field : csv_fields(result, axes)) row.emplace_back(std::move(field.second));
  }
  return csv_table(table);
}

}  // namespace plumbline
