#pragma once

#include <string>
#include <vector>

#include "harness/report/chart.h"
#include "harness/report/page.h"
#include "harness/report/table.h"
#include "harness/sweep/results.h"

namespace plumbline {

// One suite's results, with what all of them share set apart from what tells them apart.
struct SuiteView {
  std::string name;
  std::vector<const CaseResult*> results;
  std::vector<std::string> varying;  // axes
  std::string shared;                // "heads 32, kv_heads 8, on cpu"
  bool several_backends = false;
};

// In order of first appearance. The views point into `results`.
std::vector<SuiteView> suite_views(const std::vector<CaseResult>& results);

// Empty if the case has no such axis.
std::string axis_text(const Case& c, const std::string& axis);
// "bf16, kv_len 8192"
std::string axes_text(const Case& c, const std::vector<std::string>& axes);
// "gqa_decode bf16, kv_len 8192 on cpu"
std::string short_name(const SuiteView& view, const CaseResult& result);

// The columns that tell a suite's cases apart, and one case's cells under them.
std::vector<Column> identity_columns(const SuiteView& view);
std::vector<Cell> identity_cells(const SuiteView& view, const CaseResult& result);

// "17 passed, 1 wrong"
std::string run_headline(const RunResult& run);
// A terminal's last line.
std::string run_conclusion(const RunResult& run);
Facts run_facts(const RunContext& context);

Cell change_cell(Change change);

Table results_table(const SuiteView& view);
// Where a case of several ops spent its time.
Table ops_table(const Timing& timing);
// Every result that did not pass or that regressed, with the reason. Unsupported cases that share a
// reason share a row.
Table problems_table(const RunResult& run);
// A sentence for each back end: how many rows its passes rest on, and under which rounding.
std::vector<std::string> coverage_notes(const RunResult& run);
// For back ends named "mine[tile=16]", "mine[tile=32]": a sentence on each case's fastest.
std::vector<std::string> tuning_notes(const SuiteView& view);
// A sentence for each flag that the run uses, and for its tables of ops.
std::vector<std::string> flag_explanations(const RunResult& run);

// One for each device that has timed cases, each joined to the roof of its own rounds.
std::vector<Chart> roofline_charts(const std::vector<SuiteView>& views);

// Time and share of the roof along each size that the suite sweeps.
std::vector<Chart> sweep_charts(const SuiteView& view);

// What each format of a KV cache costs in error, against its time and its bytes, shape by shape.
std::vector<Chart> cache_charts(const SuiteView& view);

}  // namespace plumbline
