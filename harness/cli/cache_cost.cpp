#include "harness/generate/cache_cost.h"

#include <fmt/format.h>

#include <CLI/CLI.hpp>
#include <memory>

#include "harness/backends/fallback_backend.h"
#include "harness/cli/generate_flags.h"
#include "harness/generate/job_checks.h"
#include "harness/generate/token_list.h"
#include "harness/io/atomic_file.h"
#include "harness/ops/input_error.h"
#include "harness/report/cache_cost_report.h"
#include "harness/report/progress.h"

namespace plumbline {
namespace {

struct CacheCostFlags {
  std::string model;
  std::string tokens;
  std::string dtype;
  BackendSelection backends;
  std::string json;
};

CacheCostReport run_cache_cost(const CacheCostFlags& flags) {
  const Checkpoint checkpoint = open_checkpoint(flags.model);
  if (checkpoint.config.is_assistant())
    throw InputError("the model is an assistant, which has no KV cache of its own");
  const Tokens text = parse_token_list("--tokens", flags.tokens);
  check_tokens("the text", text, checkpoint.config);
  const SelectedBackend selected = only_backend(flags.backends);
  const std::shared_ptr<Backend> backend = with_fallback(selected.backend, selected.fallback);
  ProgressBar bar;
  return {flags.model, selected.name, std::ssize(text),
          measure_cache_costs(checkpoint, *backend, chosen_dtype(flags.dtype, checkpoint), text,
                              [&](int64_t done) { bar.show(done, std::ssize(text), "tokens"); })};
}

}  // namespace

Action cache_cost_command(CLI::App& app) {
  const auto flags = std::make_shared<CacheCostFlags>();
  app.add_option("--model", flags->model, "A Hugging Face folder")->type_name("DIR")->required();
  app.add_option("--tokens", flags->tokens,
                 "The text to predict; python -m plumbline also takes --text-file")
      ->type_name("1,2,3|@FILE")
      ->required();
  app.add_option("--dtype", flags->dtype, "What to compute in; the default is the checkpoint's")
      ->check(CLI::IsMember({"fp32", "fp16", "bf16"}));
  add_backend_flags(app, flags->backends);
  app.add_option("--json", flags->json, "Write the figures as JSON")->type_name("FILE");
  return [flags](const Invocation&) {
    if (!flags->json.empty()) require_writable(flags->json);
    CacheCostReport report;
    try {
      report = run_cache_cost(*flags);
    } catch (const InputError&) {
      throw;
    } catch (const std::runtime_error& error) {
      print_note(error.what());
      return kExitFailed;
    }
    if (!flags->json.empty()) write_atomically(flags->json, cache_cost_json(report));
    if (flags->json != "/dev/stdout") print_result(cache_cost_terminal(report));
    return kExitOk;
  };
}

}  // namespace plumbline
