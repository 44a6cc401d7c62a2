#include "harness/verify/verify.h"

#include <fmt/format.h>
#include <malloc.h>

#include <CLI/CLI.hpp>
#include <filesystem>
#include <memory>

#include "harness/base/atomic_file.h"
#include "harness/cli/flags.h"
#include "harness/cli/model_run.h"
#include "harness/graph/wide_residual.h"
#include "harness/models/staged_dump.h"
#include "harness/report/progress.h"
#include "harness/report/text.h"
#include "harness/report/verify_report.h"
#include "harness/verify/passes.h"
#include "harness/verify/ranked_verify.h"

namespace plumbline {
namespace {

struct VerifyFlags {
  std::string model;
  std::string dump;
  DumpOptions dump_options;
  BackendSelection backends;
  AdapterFlags adapters;
  RankFlags ranks;
  bool isolated_only = false;
  double least_coverage = 0;
  std::string json;
  std::string out;

  std::vector<std::pair<std::filesystem::path, std::string (*)(const VerifyResult&)>> files()
      const {
    decltype(files()) wanted;
    if (!json.empty()) wanted.emplace_back(json, verify_json);
    if (!out.empty()) {
      wanted.emplace_back(std::filesystem::path(out) / "verify.json", verify_json);
      wanted.emplace_back(std::filesystem::path(out) / "verify.html", verify_html);
    }
    return wanted;
  }
};

DumpOptions dump_options(const Checkpoint& checkpoint, const VerifyFlags& flags) {
  return {flags.dump_options.names, checkpoint.config->family, checkpoint.rounding};
}

std::unique_ptr<Dump> open_dump_of(const Checkpoint& checkpoint, const VerifyFlags& flags) {
  DumpOptions options = dump_options(checkpoint, flags);
  adapt_dump_to(checkpoint, flags.dump, options);
  return open_dump(flags.dump, options);
}

// The files and back ends of a job.
struct OpenJob {
  OpenJob(const VerifyFlags& flags, std::optional<Modality> modality)
      : checkpoint(open_model(flags.model, flags.adapters, modality)),
        dump(open_dump_of(checkpoint, flags)),
        backends(open_selection(flags.backends)),
        job{.checkpoint = checkpoint,
            .dump = *dump,
            .model_name = flags.model,
            .dump_name = flags.dump,
            .backends = backends.all(),
            .chained = !flags.isolated_only,
            .progress = std::bind_front(&ProgressBar::show, &bar)} {
    if (checkpoint.config->feed)
      job.stages = &stages.emplace(flags.dump, dump_options(checkpoint, flags), *checkpoint.config);
    // The backward ops have no wide form.
    if (!records_gradients(dump->header()))
      widen_residual(checkpoint.graph, dump->header().dtype, job.backends);
  }

  // Adds what the flags asked for and the run did not give.
  VerifyResult concluded(VerifyResult result, const VerifyFlags& flags) const {
    if (!result.shortfall) result.shortfall = backends.shortfall();
    const TensorTally tally = result.tally();
    if (!result.shortfall && tally.share() < flags.least_coverage) {
      result.shortfall = fmt::format(
          "the dump has {} of the model's {} tensors, {}, and --min-coverage asks for {}",
          tally.judged, tally.judged + tally.unchecked, format_percent(tally.share()),
          format_percent(flags.least_coverage));
    }
    return result;
  }

  Checkpoint checkpoint;
  std::unique_ptr<Dump> dump;
  std::optional<StagedDump> stages;
  ModelBackends backends;
  ProgressBar bar;
  VerifyJob job;
};

// Nothing on the ranks that do not report.
std::optional<VerifyResult> run_verify(const VerifyFlags& flags) {
  const auto require_files = [&] {
    for (const auto& file : flags.files()) require_writable(file.first);
  };
  if (!flags.ranks.wanted()) {
    require_files();
    std::optional<VerifyResult> whole;
    for (const Modality modality : recorded_modalities(flags.model, flags.dump)) {
      const OpenJob open(flags, modality);
      VerifyResult part = open.concluded(verify(open.job), flags);
      whole ? whole->join(std::move(part)) : static_cast<void>(whole = std::move(part));
    }
    return whole;
  }
  const std::unique_ptr<Ranks> ranks = join_ranks(flags.ranks.timeout_seconds, print_note);
  std::optional<OpenJob> open;
  std::optional<RankedVerify> ranked;
  const bool ready = ranks->agree([&] {
    if (ranks->leads()) require_files();
    VerifyJob& job = open.emplace(flags, std::nullopt).job;
    if (job.checkpoint.config->has_encoder() || (job.stages != nullptr && job.stages->image_step()))
      throw InputError("an encoder is not split among ranks");
    std::string common = flags.model + ", " + flags.dump + ", " + flags.ranks.sum_in;
    for (std::shared_ptr<Backend>& backend : job.backends) {
      backend = across_ranks(backend, *ranks, flags.ranks.reduce_in());
      common += ", " + backend->name();
    }
    ranked.emplace(*ranks, job);
    return common;
  });
  if (!ready || !ranked || !open) return std::nullopt;
  const std::optional<VerifyResult> result = ranked->run();
  return result ? std::optional(open->concluded(*result, flags)) : std::nullopt;
}

int publish_verify(const VerifyFlags& flags) {
  // Each op frees what the next needs again, and the system would take it back in between.
  mallopt(M_MMAP_THRESHOLD, 32 << 20);
  mallopt(M_TRIM_THRESHOLD, 256 << 20);
  const std::optional<VerifyResult> reported = run_verify(flags);
  if (!reported) return kExitOk;
  const VerifyResult& result = *reported;
  for (const auto& [path, format] : flags.files()) write_atomically(path, format(result));
  if (flags.json != "/dev/stdout") print_result(verify_terminal(result));
  if (!flags.out.empty()) print_note("wrote " + flags.files().back().first.string());
  return exit_code(result.first.has_value(), result.shortfall);
}

// "0.9" or "90%".
double parse_share(const std::string& text) {
  char* end = nullptr;
  const double number = std::strtod(text.c_str(), &end);
  const double share = std::string_view(end) == "%" ? number / 100 : *end == '\0' ? number : -1;
  if (end != text.c_str() && share >= 0 && share <= 1) return share;
  throw CLI::ValidationError("--min-coverage", text + " is not a share, such as 0.9 or 90%");
}

}  // namespace

Action verify_command(CLI::App& app) {
  const auto flags = std::make_shared<VerifyFlags>();
  add_model_flag(app, flags->model);
  app.add_option("--dump", flags->dump, "HDF5, safetensors, .npz, or a folder of .npy files")
      ->type_name("FILE")
      ->required();
  add_names_flag(app, "--names", flags->dump_options.names, "an engine's");
  flags->adapters.add_to(app);
  add_backend_flags(app, flags->backends);
  flags->ranks.add_to(app);
  app.add_flag("--isolated-only", flags->isolated_only,
               "Skip the chained pass, which holds all weights on the device");
  app.add_option_function<std::string>(
         "--min-coverage",
         [flags](const std::string& text) { flags->least_coverage = parse_share(text); },
         "Exit 2 unless this share of the model's tensors is judged: 0.9 or 90%")
      ->type_name("SHARE");
  app.add_option("--json", flags->json, "Write the verdicts as JSON")->type_name("FILE");
  app.add_option("--out", flags->out, "Write verify.json and verify.html")->type_name("DIR");
  return [flags](const Invocation& invocation) {
    const auto job = [&] { return publish_verify(*flags); };
    if (flags->ranks.wanted()) return job();
    return in_worker(invocation, flags->backends, flags->ranks.timeout_seconds, AfterLoss::replay,
                     job);
  };
}

}  // namespace plumbline
