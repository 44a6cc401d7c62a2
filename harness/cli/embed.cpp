#include <CLI/CLI.hpp>

#include "harness/base/atomic_file.h"
#include "harness/base/input_error.h"
#include "harness/cli/generate_flags.h"
#include "harness/graph/wide_residual.h"
#include "harness/report/reports.h"
#include "harness/sweep/machine.h"

namespace plumbline {
namespace {

constexpr double kEmbedRoofSeconds = 0.5;

struct EmbedFlags {
  std::string model, pixels, dtype, json;
  std::vector<std::string> tokens;
  BackendSelection backends;
  double seconds = 1;
  double timeout_seconds = RankFlags{}.timeout_seconds;
};

EncodingReport run_embed(const EmbedFlags& flags) {
  Checkpoint checkpoint =
      open_model(flags.model, {}, flags.pixels.empty() ? Modality::text : Modality::images);
  const SelectedBackend selected = only_backend(flags.backends);
  const ModelBackends backends({selected});
  Backend& backend = *backends.all()[0];
  EncodeJob job{checkpoint, backend,      chosen_dtype(flags.dtype, checkpoint),
                {},         flags.pixels, flags.seconds};
  for (const std::string& text : flags.tokens)
    job.texts.push_back(parse_token_list("--tokens", text));
  widen_residual(checkpoint.graph, job.dtype, backends.all());

  EncodingReport report;
  report.encoded = encode(job);
  report.run = {describe_host(), flags.model, "", job.dtype};
  report.gives_logits = checkpoint.config->encoding.value().gives_logits;
  if (const auto shortfall = backends.shortfall()) throw InputError(*shortfall);
  report.run.peak_host_bytes = peak_resident_bytes();  // before the probes take theirs
  RunContext& context = report.run.context;
  context.timed = report.encoded.runs > 0;
  if (context.timed)
    report.run.roofs = measure_read_roofs(backend.device(), job.dtype, kEmbedRoofSeconds);
  context.threads = host_threads();
  context.devices = {backend.device().info().name};
  context.backends = {selected.name};
  return report;
}

int publish_embed(const EmbedFlags& flags, const std::string& command_line) {
  if (!flags.json.empty()) require_writable(flags.json);
  EncodingReport report;
  if (!runs_through([&] { report = run_embed(flags); })) return kExitFailed;
  report.run.context.command = command_line;
  publish(flags.json, encoding_json(report), encoding_terminal(report));
  return kExitOk;
}

}  // namespace

Action embed_command(CLI::App& app) {
  const auto flags = std::make_shared<EmbedFlags>();
  add_model_flag(app, flags->model);
  auto* tokens = app.add_option("--tokens", flags->tokens, "A text; several make a batch")
                     ->type_name("1,2,3|@FILE")
                     ->allow_extra_args(false);
  app.add_option("--pixels", flags->pixels,
                 "Processed images [B, C, H, W], as safetensors, .npz or HDF5")
      ->type_name("FILE")
      ->excludes(tokens);
  add_dtype_flag(app, flags->dtype);
  add_backend_flags(app, flags->backends);
  app.add_option("--seconds", flags->seconds, "Repeat the batch for this long; 0 for no timing")
      ->capture_default_str()
      ->check(CLI::Range(0.0, 3600.0).description(""));
  app.add_option("--json", flags->json, "Write the outputs and the figures as JSON")
      ->type_name("FILE");
  add_timeout_flag(app, flags->timeout_seconds);
  return [flags](const Invocation& invocation) {
    return in_worker(invocation, flags->backends, flags->timeout_seconds, AfterLoss::give_up,
                     [&] { return publish_embed(*flags, invocation.command_line); });
  };
}

}  // namespace plumbline
