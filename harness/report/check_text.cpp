#include <fmt/format.h>

#include <algorithm>
#include <map>
#include <set>

#include "harness/report/reports.h"
#include "harness/report/suite_view.h"
#include "harness/report/text.h"
#include "harness/trial/check/edge_cases.h"

namespace plumbline {
namespace {

struct CheckTally {
  std::string suite;
  std::string backend;
  std::array<int64_t, kStatusNames.size()> statuses{};
  double worst = 0;  // of the cases that passed
  int64_t invariance_tests = 0;
  int64_t invariant = 0;
};

Table check_tally_table(const RunResult& run) {
  std::vector<CheckTally> tallies;
  for (const CaseResult& result : run.cases) {
    auto tally = std::ranges::find_if(tallies, [&](const CheckTally& t) {
      return t.suite == result.spec.suite && t.backend == result.backend;
    });
    if (tally == tallies.end()) tally = tallies.insert(tally, {result.spec.suite, result.backend});
    ++tally->statuses[static_cast<size_t>(result.status)];
    if (result.status == Status::passed)
      tally->worst = std::max(tally->worst, result.error_over_budget.value_or(0));
    tally->invariance_tests += result.batch_invariant ? 1 : 0;
    tally->invariant += result.batch_invariant.value_or(false) ? 1 : 0;
  }

  constexpr std::array kTones = {Tone::good, Tone::bad, Tone::muted, Tone::bad};
  Table table{{{"suite"}, {"back end"}}};
  for (const std::string_view status : kStatusNames)
    table.columns.push_back({std::string(status), true});
  table.columns.insert(table.columns.end(),
                       {{"worst error/budget", true}, {"batch invariant", true}});
  for (const CheckTally& tally : tallies) {
    std::vector<Cell> row = {tally.suite, tally.backend};
    for (size_t i = 0; i < kTones.size(); ++i)
      row.emplace_back(fmt::to_string(tally.statuses[i]),
                       tally.statuses[i] > 0 ? kTones[i] : Tone::muted);
    row.emplace_back(tally.statuses[0] > 0 ? fmt::format("{:.2f}", tally.worst) : "");
    row.emplace_back(tally.invariance_tests > 0
                         ? fmt::format("{} of {}", tally.invariant, tally.invariance_tests)
                         : "");
    table.rows.push_back(std::move(row));
  }
  return table;
}

// An emulated back end is reported as "cuda-emulated@sm80".
std::string backend_flags(const std::string& backend) {
  const size_t arch = backend.find("-emulated@sm");
  if (arch == std::string::npos) return "--backend " + shell_word(backend);
  return fmt::format("--backend {}-emulated --cuda-arch {}", backend.substr(0, arch),
                     backend.substr(backend.rfind('m') + 1));
}

}  // namespace

std::string check_terminal(const RunResult& run, const std::string& plugin_flags) {
  constexpr size_t kMostListed = 10;
  std::string text = terminal_table(check_tally_table(run)) + '\n';
  std::map<std::string, int64_t> refusals;
  std::set<std::string> replays;
  int64_t unlisted = 0;
  for (const CaseResult& result : run.cases) {
    if (result.status == Status::unsupported) ++refusals[result.backend + ": " + result.reason];
    if (result.status != Status::wrong && result.status != Status::errored) continue;
    const std::string replay =
        fmt::format("check --case {} {}{} --seed {}",
                    result.replay.empty() ? case_text(result.spec) : result.replay,
                    backend_flags(result.backend), plugin_flags, run.context.seed);
    if (replays.size() == kMostListed || !replays.insert(replay).second) {
      ++unlisted;
      continue;
    }
    text +=
        fmt::format("{}: {}\n  {}\n  replay: {} {}\n", name_of(result.status),
                    printable(result.name()), printable(result.reason),
                    plugin_flags.find(".py") == std::string::npos ? "bench" : "python -m plumbline",
                    printable(replay));
  }
  if (unlisted > 0) text += fmt::format("{} more failed; --json and --out list them.\n", unlisted);
  for (const auto& [reason, count] : refusals)
    text += printable(fmt::format("unsupported ({}): {}", count, reason)) + '\n';
  for (const std::string& note : coverage_notes(run)) text += note + '\n';
  return text + run_conclusion(run);
}

}  // namespace plumbline
