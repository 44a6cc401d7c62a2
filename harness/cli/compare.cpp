#include <CLI/CLI.hpp>
#include <filesystem>
#include <memory>

#include "harness/base/atomic_file.h"
#include "harness/cli/command.h"
#include "harness/report/reports.h"
#include "harness/sweep/result_file.h"

namespace plumbline {
namespace {

struct CompareFlags {
  std::string older;
  std::string newer;
  int drift_percent = 25;
  std::string json;
  std::string out;

  int run() const {
    const RunResult old_run = read_result(older);
    const Comparison comparison = compare_runs(old_run, read_result(newer), drift_percent / 100.0);
    if (const std::filesystem::path folder = out; !folder.empty()) {
      write_atomically(folder / "compare.json", comparison_json(comparison));
      write_atomically(folder / "compare.html", comparison_html(comparison));
    }
    publish(json, comparison_json(comparison), comparison_terminal(comparison));
    return exit_code(comparison.fails(), comparison.shortfall);
  }
};

}  // namespace

Action compare_command(CLI::App& app) {
  const auto flags = std::make_shared<CompareFlags>();
  app.add_option("old", flags->older, "A result, or its folder")->required();
  app.add_option("new", flags->newer, "A result, or its folder")->required();
  app.add_option("--drift", flags->drift_percent,
                 "Percent by which this host's times move from run to run")
      ->capture_default_str()
      ->check(CLI::Range(0, 1000));
  app.add_option("--json", flags->json, "Write the verdicts as JSON")->type_name("FILE");
  app.add_option("--out", flags->out, "Write compare.json and compare.html")->type_name("DIR");
  return [flags](const Invocation&) { return flags->run(); };
}

}  // namespace plumbline
