#include <CLI/CLI.hpp>
#include <memory>

#include "harness/base/atomic_file.h"
#include "harness/base/input_error.h"
#include "harness/cli/flags.h"
#include "harness/history/history.h"
#include "harness/report/verify_report.h"
#include "harness/sweep/result_file.h"

namespace plumbline {
namespace {

// A folder stands for its results.json, or else for its verify.json.
std::filesystem::path stored_file(const std::filesystem::path& source) {
  if (std::error_code ignored; !is_directory(source, ignored)) return source;
  const bool verified = exists(source / "verify.json") && !exists(source / "results.json");
  return source / (verified ? "verify.json" : "results.json");
}

void redraw_verify(const VerifyResult& result, const std::string& json, const OutputFlags& flags) {
  if (!flags.junit.empty() || !flags.markdown.empty())
    throw InputError("--junit and --markdown are for a sweep or a check, not a result of `verify`");
  if (const std::filesystem::path out = flags.out; !out.empty()) {
    if (!flags.is_source(out / "verify.json")) write_atomically(out / "verify.json", json);
    write_atomically(out / "verify.html", verify_html(result));
    print_note("wrote " + (out / "verify.html").string());
  }
  publish(flags.json, json, verify_terminal(result));
}

struct ReportFlags {
  std::string source;
  int64_t run = 0;
  OutputFlags outputs;

  void redraw() {
    outputs.source = stored_file(source);
    if (run == 0 && is_regular_file(outputs.source)) {
      const std::string json = read_whole_file(outputs.source);
      if (const auto verified = parse_verify_json(json, outputs.source))
        return redraw_verify(*verified, json, outputs);
    }
    const RunResult result = run > 0 ? History(source, false).result(run) : read_result(source);
    if (result.cases.empty()) throw InputError(source + ": it has no case to draw");
    outputs.publish(result);
  }
};

}  // namespace

Action report_command(CLI::App& app) {
  const auto flags = std::make_shared<ReportFlags>();
  app.add_option("result", flags->source,
                 "Of a sweep, a check or a verify; its folder; or with --run a history")
      ->required();
  app.add_option("--run", flags->run, "The number of a run in the history")
      ->check(CLI::PositiveNumber);
  flags->outputs.add_to(app);
  return [flags](const Invocation&) {
    flags->redraw();
    return kExitOk;
  };
}

}  // namespace plumbline
