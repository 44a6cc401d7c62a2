#include <fmt/format.h>

#include <map>

#include "harness/report/page.h"
#include "harness/report/reports.h"
#include "harness/report/suite_view.h"

namespace plumbline {
namespace {

// JUnit's word for a result, or nothing for a pass. It follows the exit code, so a peer's failure
// is skipped.
std::string junit_outcome(const CaseResult& result) {
  if (result.fails()) return result.status == Status::errored ? "error" : "failure";
  return result.status == Status::passed ? "" : "skipped";
}

// Some viewers show only the attribute, and others only the text.
void add_junit_problem(pugi::xml_node test, const char* tag, const std::string& message,
                       const std::string& more = "") {
  add_element(test, tag, {{"message", message}}, message + more);
}

pugi::xml_node add_testsuite(pugi::xml_node root, const std::string& name, size_t tests,
                             std::map<std::string, int64_t> counts, const RunContext& context) {
  return add_element(root, "testsuite",
                     {{"name", name},
                      {"tests", std::to_string(tests)},
                      {"failures", std::to_string(counts["failure"])},
                      {"errors", std::to_string(counts["error"])},
                      {"skipped", std::to_string(counts["skipped"])},
                      {"hostname", context.host_name}});
}

void add_junit_shortfall(pugi::xml_node root, const std::string& shortfall,
                         const RunContext& context) {
  const std::string name = context.timed ? "sweep" : "check";
  const pugi::xml_node suite = add_testsuite(root, name, 1, {{"error", 1}}, context);
  add_junit_problem(
      add_element(suite, "testcase", {{"classname", name}, {"name", "everything was judged"}}),
      "error", shortfall);
}

void add_junit_suite(pugi::xml_node root, const SuiteView& view, const RunContext& context) {
  std::map<std::string, int64_t> counts;
  for (const CaseResult* result : view.results) ++counts[junit_outcome(*result)];
  const std::string name = (context.timed ? "sweep." : "check.") + view.name;
  const pugi::xml_node suite = add_testsuite(root, name, view.results.size(), counts, context);
  for (const CaseResult* result : view.results) {
    const double seconds = result->timing ? result->timing->median_s : 0;
    const pugi::xml_node test = add_element(
        suite, "testcase",
        {{"classname", name}, {"name", result->name()}, {"time", fmt::format("{:.9f}", seconds)}});
    if (const std::string outcome = junit_outcome(*result); !outcome.empty()) {
      const bool regressed = result->gate && is_regression(result->gate->change);
      const std::string message =
          regressed ? result->gate->reason : name_of(result->status) + ": " + result->reason;
      add_junit_problem(test, outcome.c_str(), message,
                        result->replay.empty() ? "" : "; smallest case: " + result->replay);
    }
    if (!result->kernel.empty()) add_element(test, "system-out", {}, "kernel: " + result->kernel);
  }
}

}  // namespace

std::string run_junit(const RunResult& run) {
  pugi::xml_document document;
  const pugi::xml_node root = document.append_child("testsuites");
  for (const SuiteView& view : suite_views(run.cases)) add_junit_suite(root, view, run.context);
  if (const auto shortfall = run.shortfall(); shortfall && !(run.context.complete && run.fails()))
    add_junit_shortfall(root, *shortfall, run.context);
  return xml_text(document, pugi::format_indent);
}

}  // namespace plumbline
