#pragma once

#include <string>

#include "harness/report/page.h"
#include "harness/report/suite_view.h"

namespace plumbline {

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
// A sentence for each flag that the run uses, and for its tables of ops.
std::vector<std::string> flag_explanations(const RunResult& run);

}  // namespace plumbline
