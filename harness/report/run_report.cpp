#include <fmt/format.h>

#include "harness/report/counts_table.h"
#include "harness/report/reports.h"
#include "harness/report/suite_view.h"
#include "harness/report/text.h"

namespace plumbline {
namespace {

// GitHub shows 1 MiB of a job's summary at most.
constexpr size_t kMostMarkdownRows = 500;

std::string run_title(const RunResult& run, const std::vector<SuiteView>& views) {
  const std::string suites =
      views.size() == 1 ? views.front().name : counted(std::ssize(views), "suite");
  return run.context.timed ? suites : "Check of " + suites;
}

void add_suite_section(Page& page, const SuiteView& view) {
  const pugi::xml_node section = page.add_section(view.name);
  add_paragraph(section, view.shared, Tone::muted);
  for (Chart& chart : roofline_charts({view})) add_chart(section, std::move(chart));
  const pugi::xml_node grid = add_element(section, "div", {{"class", "charts"}});
  for (Chart& chart : cache_charts(view)) add_chart(grid, std::move(chart));
  for (Chart& chart : sweep_charts(view)) add_chart(grid, std::move(chart));
  add_table(section, results_table(view));
  for (const std::string& note : tuning_notes(view)) add_paragraph(section, note);
  if (const Table counts = counts_table(view); !counts.rows.empty()) {
    add_element(section, "h3", {}, "Counted on the emulator");
    add_table(section, counts);
    for (const std::string& note : waste_notes(view)) add_paragraph(section, note);
  }
  for (const CaseResult* result : view.results) {
    if (!result->timing || result->timing->ops.empty()) continue;
    add_element(section, "h3", {}, "Ops of " + short_name(view, *result));
    add_table(section, ops_table(*result->timing));
  }
}

void add_reading_notes(Page& page, const RunResult& run) {
  const pugi::xml_node section = page.add_section("How to read this");
  add_paragraph(
      section, "Error/budget is the worst error over what rounding can explain; above 1 is wrong.");
  for (const std::string& note : coverage_notes(run)) add_paragraph(section, note);
  if (!run.context.timed) return;
  add_paragraph(
      section,
      "Times are medians over interleaved rounds with cold caches, and the spread is their "
      "interquartile range. Each case's share is of the roof measured in its own rounds. In "
      "a roofline that is the tick at the end of the marker's stem, and the long lines are the "
      "medians of those roofs. A hollow marker is a flagged time or a wrong "
      "peer. Hover over a marker for its case.");
  if (std::ranges::any_of(run.cases, [](const CaseResult& c) { return c.cache_error > 0; })) {
    add_paragraph(
        section,
        "Cache error is how far the cache's format moves the exact output from that over fp32 keys "
        "and values. It is no fault of the kernel, and no part of the verdict.");
  }
  for (const std::string& text : flag_explanations(run))
    add_paragraph(section, text, Tone::warning);
}

std::string capped_markdown(Table table) {
  if (table.rows.size() <= kMostMarkdownRows) return markdown_table(table);
  const size_t left_out = table.rows.size() - kMostMarkdownRows;
  table.rows.resize(kMostMarkdownRows);
  return fmt::format("{}\nThe page has {} more rows.\n", markdown_table(table), left_out);
}

}  // namespace

std::string run_terminal(const RunResult& run) {
  std::string text;
  for (const SuiteView& view : suite_views(run.cases)) {
    text += fmt::format("{}: {}\n{}\n", printable(view.name), printable(view.shared),
                        terminal_table(results_table(view)));
    for (const std::string& note : tuning_notes(view)) text += note + '\n';
    if (const Table counts = counts_table(view); !counts.rows.empty()) {
      text += "Counted on the emulator\n" + terminal_table(counts) + '\n';
      for (const std::string& note : waste_notes(view)) text += note + '\n';
    }
    for (const CaseResult* result : view.results) {
      if (!result->timing || result->timing->ops.empty()) continue;
      text += fmt::format("Ops of {}\n{}\n", printable(short_name(view, *result)),
                          terminal_table(ops_table(*result->timing)));
    }
  }
  for (const auto& row : problems_table(run).rows) {
    text += printable(fmt::format("{}: {}: {}", row[0].text, row[1].text, row[2].text)) + '\n';
  }
  for (const std::string& note : coverage_notes(run)) text += note + '\n';
  for (const std::string& explanation : flag_explanations(run)) text += explanation + '\n';
  return text + run_conclusion(run);
}

std::string run_html(const RunResult& run) {
  const std::vector<SuiteView> views = suite_views(run.cases);
  const bool whole = !run.shortfall() && run.count(Status::passed) > 0;
  Page page(run_title(run, views), run_headline(run), verdict_tone(run.fails(), !whole));
  add_facts(page.header(), run_facts(run.context));

  if (const Table problems = problems_table(run); !problems.rows.empty()) {
    add_table(page.add_section("Not passed"), problems);
  }
  if (views.size() > 1) {
    const pugi::xml_node links = add_element(page.header(), "nav");
    for (const SuiteView& view : views)
      add_element(links, "a", {{"href", "#" + view.name}}, view.name);
    if (std::vector<Chart> charts = roofline_charts(views); !charts.empty()) {
      const pugi::xml_node section = page.add_section("All suites");
      for (Chart& chart : charts) add_chart(section, std::move(chart));
    }
  }
  for (const SuiteView& view : views) add_suite_section(page, view);
  add_reading_notes(page, run);
  return page.html();
}

std::string run_markdown(const RunResult& run) {
  const std::vector<SuiteView> views = suite_views(run.cases);
  std::string text = fmt::format(
      "## {}: {}\n\n{}, commit {}.\n", markdown_text(run_title(run, views)), run_headline(run),
      markdown_text(run.context.hardware()), markdown_text(run.context.commit));
  if (const Table problems = problems_table(run); !problems.rows.empty()) {
    text += '\n' + capped_markdown(problems);
  }
  if (!run.context.timed) return text;
  for (const SuiteView& view : views) {
    text += fmt::format("\n### {}\n\n{}\n\n{}", markdown_text(view.name),
                        markdown_text(view.shared), capped_markdown(results_table(view)));
  }
  return text;
}

}  // namespace plumbline
