#include <fmt/format.h>
#include <fmt/ranges.h>

#include <map>

#include "harness/report/reports.h"
#include "harness/report/suite_view.h"
#include "harness/report/text.h"

namespace plumbline {
namespace {

struct ChangeTable {
  std::string suite;
  std::string shared;
  Table table;
};

std::vector<ChangeTable> change_tables(const Comparison& comparison) {
  std::vector<CaseResult> newer;
  newer.reserve(comparison.cases.size());
  for (const CaseChange& change : comparison.cases) newer.push_back(change.newer);
  const auto time_of = [](const CaseResult& result) {
    return result.timing ? format_seconds(result.timing->median_s) : "";
  };
  const auto share_of = [](const CaseResult& result) {
    return result.timing ? format_percent(result.timing->roofline_fraction) : "";
  };

  std::vector<ChangeTable> tables;
  for (const SuiteView& view : suite_views(newer)) {
    Table table{identity_columns(view)};
    table.columns.insert(table.columns.end(), {{"verdict"},
                                               {"old", true},
                                               {"new", true},
                                               {"old roof", true},
                                               {"new roof", true},
                                               {"time"},
                                               {"reason"}});
    for (const CaseResult* result : view.results) {
      const CaseChange& change = comparison.cases[result - newer.data()];
      const Judgement& judgement = change.judgement;
      std::vector<Cell>& row = table.rows.emplace_back(identity_cells(view, *result));
      row.insert(row.end(), {change_cell(judgement.change), time_of(change.older), time_of(*result),
                             share_of(change.older), share_of(*result),
                             judgement.time_ratio ? format_time_ratio(*judgement.time_ratio) : "",
                             judgement.reason});
    }
    table.drop_empty_columns();
    tables.push_back({view.name, view.shared, std::move(table)});
  }
  return tables;
}

std::vector<std::string> comparison_notes(const Comparison& comparison) {
  std::vector<std::string> notes;
  if (comparison.hardware_differs()) {
    notes.push_back(fmt::format("The hardware differs, so stored times decide nothing: {} then {}.",
                                comparison.older.hardware(), comparison.newer.hardware()));
  }
  if (comparison.shortfall) notes.push_back("Not judged: " + *comparison.shortfall + ".");
  for (const CaseResult& result : comparison.new_failures) {
    notes.push_back(fmt::format("new and {}: {}: {}", name_of(result.status), result.name(),
                                result.gate ? result.gate->reason : result.reason));
  }
  for (const std::string& name : comparison.appeared) notes.push_back("appeared: " + name);
  for (const std::string& name : comparison.vanished) notes.push_back("vanished: " + name);
  return notes;
}

std::string comparison_headline(const Comparison& comparison) {
  std::map<Change, int64_t> counts;
  for (const CaseChange& change : comparison.cases) ++counts[change.judgement.change];
  std::vector<std::string> parts;
  parts.reserve(counts.size());
  for (const auto& [change, count] : counts) {
    parts.push_back(fmt::format("{} {}", count, name_of(change)));
  }
  if (!comparison.new_failures.empty())
    parts.push_back(counted(std::ssize(comparison.new_failures), "new failure"));
  if (parts.empty()) return "No case in common";
  return fmt::format("{}: {}",
                     comparison.fails()     ? "Regression"
                     : comparison.shortfall ? "Not judged"
                                            : "No regression",
                     fmt::join(parts, ", "));
}

}  // namespace

std::string comparison_terminal(const Comparison& comparison) {
  std::string text;
  for (const ChangeTable& changes : change_tables(comparison)) {
    text += fmt::format("{}: {}\n{}\n", printable(changes.suite), printable(changes.shared),
                        terminal_table(changes.table));
  }
  for (const std::string& note : comparison_notes(comparison)) text += printable(note) + '\n';
  return text + comparison_headline(comparison) + ".\n";
}

std::string comparison_html(const Comparison& comparison) {
  Page page("Comparison", comparison_headline(comparison),
            verdict_tone(comparison.fails(), comparison.shortfall.has_value()));
  const auto describe = [](const RunContext& run) {
    return fmt::format("{}, {}, {}", run.commit, run.date, run.hardware());
  };
  add_facts(page.header(),
            {{"Old", describe(comparison.older)}, {"New", describe(comparison.newer)}});
  if (const std::vector<std::string> notes = comparison_notes(comparison); !notes.empty()) {
    const pugi::xml_node section = page.add_section("Differences between the runs");
    for (const std::string& note : notes) add_paragraph(section, note);
  }
  for (const ChangeTable& changes : change_tables(comparison)) {
    const pugi::xml_node section = page.add_section(changes.suite);
    add_paragraph(section, changes.shared, Tone::muted);
    add_table(section, changes.table);
  }
  return page.html();
}

}  // namespace plumbline
