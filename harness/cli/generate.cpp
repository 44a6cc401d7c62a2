#include "harness/cli/generate.h"

#include <fmt/format.h>
#include <fmt/ranges.h>

#include <CLI/CLI.hpp>
#include <memory>
#include <optional>

#include "harness/base/atomic_file.h"
#include "harness/base/input_error.h"
#include "harness/cli/flags.h"
#include "harness/cli/generate_flags.h"
#include "harness/cli/model_run.h"
#include "harness/generate/generate.h"
#include "harness/graph/sharding.h"
#include "harness/graph/wide_residual.h"
#include "harness/io/tensor_store.h"
#include "harness/report/reports.h"
#include "harness/sweep/machine.h"
#include "reference/storage.h"

namespace plumbline {
namespace {

constexpr double kGenerateRoofSeconds = 0.5;

// For --logits: sequence N's are the fp32 tensor "N", [new tokens, vocab].
class LogitsFile {
 public:
  explicit LogitsFile(int64_t vocab) : vocab_(vocab) {}

  void add(int64_t sequence, const TensorView& logits) {
    rows_.resize(std::max<size_t>(rows_.size(), sequence + 1));
    std::vector<float>& rows = rows_[sequence];
    rows.resize(rows.size() + vocab_);
    reference::convert(logits,
                       TensorView::dense(&rows[rows.size() - vocab_], DType::f32, {1, vocab_}));
  }

  void write(const std::string& path) {
    NamedTensors tensors;
    for (std::vector<float>& rows : rows_) {
      tensors.emplace_back(
          std::to_string(tensors.size()),
          TensorView::dense(rows.data(), DType::f32, {std::ssize(rows) / vocab_, vocab_}));
    }
    write_safetensors(path, tensors, {{"format", "plumbline-logits"}, {"version", "1"}});
  }

 private:
  std::vector<std::vector<float>> rows_;
  int64_t vocab_;
};

// The models and the back end of a job. With `ranks`, the model is this rank's share.
struct OpenGeneration {
  OpenGeneration(const GenerateFlags& flags, Ranks* ranks = nullptr, ReduceIn reduce_in = {})
      : checkpoint(open_model(flags.model, flags.adapters)),
        selected(only_backend(flags.backends)),
        backends({selected}),
        backend(backends.all()[0]) {
    if (!flags.assistant.empty()) assistant = open_model(flags.assistant);
    if (ranks == nullptr) return;
    if (checkpoint.config->begins_with_prefix() || !flags.pixels.empty() ||
        !flags.embeddings.empty())
      throw InputError(
          "a model that is split among ranks takes only token ids, and has no encoder");
    checkpoint.graph = Sharding(checkpoint.graph, ranks->count()).graph_of(ranks->rank());
    backend = across_ranks(backend, *ranks, reduce_in);
  }

  GenerateJob job(const GenerateFlags& flags) {
    GenerateJob job = flags.job(checkpoint, *backend);
    widen_residual(checkpoint.graph, job.dtype, {&backend, 1});
    return job;
  }

  Checkpoint checkpoint;
  std::optional<Checkpoint> assistant;
  SelectedBackend selected;
  ModelBackends backends;
  std::shared_ptr<Backend> backend;
};

void require_outputs(const GenerateFlags& flags) {
  for (const std::string& path : {flags.json, flags.logits, flags.save_cache}) {
    if (!path.empty()) require_writable(path);
  }
}

GenerationReport run_job(const GenerateFlags& flags, const OpenGeneration& open, GenerateJob job,
                         const TextHooks& hooks) {
  const auto& [checkpoint, assistant, selected, backends, backend] = open;
  if (assistant) job.assistant = &*assistant;
  LogitsFile logits(checkpoint.config->vocab);
  job.on_token = [&](int64_t sequence, int32_t token, const TensorView& row) {
    if (!flags.logits.empty()) logits.add(sequence, row);
    if (hooks.on_token) hooks.on_token(sequence, token);
  };
  GenerationReport report{describe_host(), flags.model,  flags.assistant,
                          job.dtype,       job.sampling, generate(job)};
  if (const auto shortfall = backends.shortfall()) throw InputError(*shortfall);
  report.peak_host_bytes = peak_resident_bytes();  // before the probes take theirs
  const DeviceInfo device = backend->device().info();
  RunContext& context = report.context;
  const bool in_integers = device.host_memory &&
                           std::ranges::any_of(report.generation.prefill.steps, &Work::in_integers);
  if (device.timed && !flags.no_roof && flags.memory_budget == 0) {  // the probes would exceed it
    report.roofs = measure_read_roofs(backend->device(), in_integers ? DType::i8 : job.dtype,
                                      kGenerateRoofSeconds);
  }
  context.timed = device.timed;
  context.threads = host_threads();
  context.devices = {device.name};
  context.backends = {selected.name};
  context.seed = job.sampling.seed;

  if (!flags.logits.empty()) logits.write(flags.logits);
  for (const Completion& completion : report.generation.completions) {
    if (hooks.decode) report.texts.push_back(hooks.decode(completion.tokens));
  }
  return report;
}

GenerationReport run_generation(const GenerateFlags& flags, const TextHooks& hooks) {
  require_outputs(flags);
  OpenGeneration open(flags);
  return run_job(flags, open, open.job(flags), hooks);
}

// Every rank runs the whole job on its share of the model. Only rank 0 has a report.
std::optional<GenerationReport> run_generation_on_ranks(GenerateFlags flags, const RankFlags& split,
                                                        const std::string& command_line) {
  const std::unique_ptr<Ranks> ranks = join_ranks(split.timeout_seconds, print_note);
  flags.no_roof = true;  // one rank's probes would take the bandwidth of all
  if (!ranks->leads()) flags.logits.clear();
  std::optional<OpenGeneration> open;
  std::unique_ptr<GenerateJob> job;
  const bool ready = ranks->agree([&] {
    if (!flags.assistant.empty() || !flags.save_cache.empty() || !flags.load_cache.empty())
      throw InputError("--assistant and saved caches do not work on a model split among ranks");
    if (flags.memory_budget > 0)
      throw InputError("--memory-budget does not work on a model split among ranks");
    if (ranks->leads()) require_outputs(flags);
    OpenGeneration& opened = open.emplace(flags, ranks.get(), split.reduce_in());
    job = std::make_unique<GenerateJob>(opened.job(flags));
    check_job(*job, job->system);
    return fmt::format("`{}` on {}", command_line, opened.selected.name);
  });
  if (!ready || !open) return std::nullopt;
  job->settle_token = [&](int32_t token) { return ranks->gather(token)[0]; };
  GenerationReport report;
  ranks->in_step([&] { report = run_job(flags, *open, *job, {}); });
  report.context.devices.push_back(fmt::format("rank 0 of {}", ranks->count()));
  return ranks->leads() ? std::optional(report) : std::nullopt;
}

int publish_generation(const GenerateFlags& flags, const RankFlags& split,
                       const std::string& command_line) {
  std::optional<GenerationReport> report;
  const auto run = [&] {
    report = split.wanted() ? run_generation_on_ranks(flags, split, command_line)
                            : run_generation(flags, {});
  };
  if (!runs_through(run)) return kExitFailed;
  if (!report) return kExitOk;
  report->context.command = command_line;
  publish(flags.json, generation_json(*report),
          generated_tokens_text(report->generation) + generation_terminal(*report));
  return kExitOk;
}

}  // namespace

Action generate_command(CLI::App& app) {
  const auto flags = std::make_shared<GenerateFlags>();
  flags->add_to(app);
  const auto split = std::make_shared<RankFlags>();
  split->add_to(app);
  return [flags, split](const Invocation& invocation) {
    const auto job = [&] { return publish_generation(*flags, *split, invocation.command_line); };
    if (split->wanted()) return job();
    return in_worker(invocation, flags->backends, split->timeout_seconds, AfterLoss::give_up, job);
  };
}

GenerateOutput generate_from_arguments(const std::vector<std::string>& args,
                                       const TextHooks& hooks) {
  CLI::App app;
  GenerateFlags flags;
  flags.add_to(app);
  try {
    app.parse(std::vector(args.rbegin(), args.rend()));
  } catch (const CLI::ParseError& error) {
    throw InputError(error.what());
  }
  refuse_overwrites(app);
  if (launched_ranks() > 1) print_note("each process runs alone; only --tokens splits the model");
  const GenerationReport report = run_generation(flags, hooks);
  GenerateOutput output{generation_terminal(report), generation_json(report)};
  if (!flags.json.empty()) write_atomically(flags.json, output.json);
  return output;
}

}  // namespace plumbline
