#include <fmt/format.h>

#include <CLI/CLI.hpp>
#include <filesystem>
#include <memory>

#include "harness/base/atomic_file.h"
#include "harness/cli/command.h"
#include "harness/report/reports.h"
#include "harness/sweep/result_file.h"

namespace plumbline {
namespace {

struct HistoryFlags {
  std::string database;
  std::vector<std::string> add;
  std::string commit;
  std::string machine;
  bool failed = false;
  bool last_good = false;
  std::string filter;
  int64_t limit = 100;
  std::string json;
  std::string out;

  StoredRun label_for(const RunResult& run) const {
    const RunContext& context = run.context;
    return {.date = context.date,
            .commit = commit.empty() ? context.commit : commit,
            .machine = machine.empty()
                           ? fmt::format("{} ({})", context.host_name, context.hardware())
                           : machine,
            .passed = !failed && !run.fails() && !run.shortfall() && run.count(Status::passed) > 0};
  }

  int run() const {
    const NameFilter wanted = name_filter(filter);
    std::vector<RunResult> added;
    added.reserve(add.size());
    for (const std::string& file : add) added.push_back(read_result(file));
    History history(database, !add.empty());
    for (const RunResult& result : added) {
      print_note(fmt::format("recorded as run {}", history.add(result, label_for(result))));
    }

    HistoryView view{history.runs(machine, limit)};
    view.trends = history.trends(view.runs);
    std::erase_if(view.trends, [&](const Trend& trend) { return !wanted(trend.name); });
    for (const Trend& trend : view.trends) {
      for (Step& step : find_steps(trend)) view.steps.push_back(std::move(step));
    }
    if (!json.empty()) write_atomically(json, history_json(view.runs, view.steps));
    if (!out.empty())
      write_atomically(std::filesystem::path(out) / "history.html", history_html(view));
    if (!last_good) {
      print_result(history_terminal(view));
    } else if (const std::optional<StoredRun> good = history.last_good(machine)) {
      print_result(good->commit + '\n');
    }
    return kExitOk;
  }
};

}  // namespace

Action history_command(CLI::App& app) {
  const auto flags = std::make_shared<HistoryFlags>();
  app.add_option("database", flags->database, "The SQLite file")->required();
  CLI::Option* add = app.add_option("--add", flags->add, "Record a result; repeatable")
                         ->type_name("RESULT")
                         ->allow_extra_args(false);
  app.add_option("--commit", flags->commit, "Record under this commit, not bench's own")
      ->needs(add);
  app.add_flag("--failed", flags->failed, "Record as failed, whatever the result says")->needs(add);
  app.add_option("--machine", flags->machine, "Record under this name, and show only its runs");
  app.add_flag("--last-good", flags->last_good,
               "Print only the commit of the latest run that passed, if there is one");
  app.add_option("--filter", flags->filter, "Keep the cases whose name matches")
      ->type_name("REGEX");
  app.add_option("--limit", flags->limit, "How many of the latest runs to look at")
      ->capture_default_str()
      ->check(CLI::PositiveNumber);
  app.add_option("--json", flags->json, "Write the runs and steps as JSON")->type_name("FILE");
  app.add_option("--out", flags->out, "Write history.html")->type_name("DIR");
  return [flags](const Invocation&) { return flags->run(); };
}

}  // namespace plumbline
