#include "harness/generate/cache_cost.h"

#include <CLI/CLI.hpp>
#include <memory>

#include "harness/base/atomic_file.h"
#include "harness/base/input_error.h"
#include "harness/cli/generate_flags.h"
#include "harness/cli/model_run.h"
#include "harness/generate/generate.h"
#include "harness/generate/sequences.h"
#include "harness/report/progress.h"
#include "harness/report/reports.h"

namespace plumbline {
namespace {

struct CacheCostFlags {
  std::string model;
  std::string tokens;
  std::string dtype;
  BackendSelection backends;
  double timeout_seconds = RankFlags{}.timeout_seconds;
  std::string json;
};

CacheCostReport run_cache_cost(const CacheCostFlags& flags) {
  const Checkpoint checkpoint = open_model(flags.model);
  if (!checkpoint.config->is_decoder())
    throw InputError("the model is an assistant or an encoder, which has no KV cache of its own");
  const Tokens text = parse_token_list("--tokens", flags.tokens);
  check_tokens("the text", text, *checkpoint.config);
  const SelectedBackend selected = only_backend(flags.backends);
  const ModelBackends backends({selected});
  ProgressBar bar;
  CacheCostReport report{
      flags.model, selected.name, std::ssize(text),
      measure_cache_costs(checkpoint, *backends.all()[0], chosen_dtype(flags.dtype, checkpoint),
                          text, [&](int64_t done) { bar.show(done, std::ssize(text), "tokens"); })};
  if (const auto shortfall = backends.shortfall()) throw InputError(*shortfall);
  return report;
}

int publish_cache_cost(const CacheCostFlags& flags) {
  if (!flags.json.empty()) require_writable(flags.json);
  CacheCostReport report;
  if (!runs_through([&] { report = run_cache_cost(flags); })) return kExitFailed;
  publish(flags.json, cache_cost_json(report), cache_cost_terminal(report));
  return kExitOk;
}

}  // namespace

Action cache_cost_command(CLI::App& app) {
  const auto flags = std::make_shared<CacheCostFlags>();
  add_model_flag(app, flags->model);
  app.add_option("--tokens", flags->tokens,
                 "The text to predict; python -m plumbline also takes --text-file")
      ->type_name("1,2,3|@FILE")
      ->required();
  add_dtype_flag(app, flags->dtype);
  add_backend_flags(app, flags->backends);
  app.add_option("--json", flags->json, "Write the figures as JSON")->type_name("FILE");
  add_timeout_flag(app, flags->timeout_seconds);
  return [flags](const Invocation& invocation) {
    return in_worker(invocation, flags->backends, flags->timeout_seconds, AfterLoss::give_up,
                     [&] { return publish_cache_cost(*flags); });
  };
}

}  // namespace plumbline
