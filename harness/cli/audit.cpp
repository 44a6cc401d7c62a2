#include "harness/verify/audit.h"

#include <CLI/CLI.hpp>
#include <memory>

#include "harness/base/atomic_file.h"
#include "harness/cli/flags.h"
#include "harness/cli/model_run.h"
#include "harness/report/progress.h"
#include "harness/report/verify_report.h"

namespace plumbline {

Action audit_command(CLI::App& app) {
  struct Flags {
    std::string model, source, json;
  };
  const auto flags = std::make_shared<Flags>();
  add_model_flag(app, flags->model);
  app.add_option("--source", flags->source, "The model that it was converted from")
      ->type_name("DIR")
      ->required();
  app.add_option("--json", flags->json, "Write every difference as JSON")->type_name("FILE");
  return [flags](const Invocation&) {
    if (!flags->json.empty()) require_writable(flags->json);
    const Checkpoint model = open_model(flags->model);
    const Checkpoint source = open_model(flags->source);
    Audit result = [&] {
      ProgressBar bar;
      return audit(model, source, std::bind_front(&ProgressBar::show, &bar));
    }();
    result.model = flags->model;
    result.source = flags->source;
    publish(flags->json, audit_json(result), audit_terminal(result));
    return exit_code(!result.findings.empty(), std::nullopt);
  };
}

}  // namespace plumbline
