#pragma once

#include <string>
#include <vector>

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

}  // namespace plumbline
