#include "harness/verify/walk/verify.h"

#include <CLI/CLI.hpp>
#include <filesystem>
#include <memory>

#include "harness/backends/fallback_backend.h"
#include "harness/cli/flags.h"
#include "harness/cli/rank_flags.h"
#include "harness/graph/wide_residual.h"
#include "harness/io/atomic_file.h"
#include "harness/report/progress.h"
#include "harness/report/verify_report.h"
#include "harness/verify/walk/gradient_pass.h"
#include "harness/verify/walk/ranked_verify.h"

namespace plumbline {
namespace {

struct VerifyFlags {
  std::string model;
  std::string dump;
  DumpOptions dump_options;
  BackendSelection backends;
  RankFlags ranks;
  bool isolated_only = false;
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

// The files and back ends of a job.
struct OpenJob {
  explicit OpenJob(const VerifyFlags& flags)
      : checkpoint(open_checkpoint(flags.model)),
        dump(open_dump(flags.dump, flags.dump_options)),
        job{.checkpoint = checkpoint,
            .dump = *dump,
            .model_name = flags.model,
            .dump_name = flags.dump,
            .chained = !flags.isolated_only,
            .progress = [this](int64_t done, int64_t total, const std::string& label) {
              bar.show(done, total, label);
            }} {
    for (const SelectedBackend& selected : open_selection(flags.backends))
      job.backends.push_back(with_fallback(selected.backend, selected.fallback));
    // The backward ops have no wide form.
    if (!records_gradients(dump->header()))
      widen_residual(checkpoint.graph, dump->header().dtype, job.backends);
  }

  Checkpoint checkpoint;
  std::unique_ptr<Dump> dump;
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
    return verify(OpenJob(flags).job);
  }
  const std::unique_ptr<Ranks> ranks = join_ranks(flags.ranks.timeout_seconds);
  std::optional<OpenJob> open;
  std::optional<RankedVerify> ranked;
  const bool ready = ranks->agree([&] {
    if (ranks->leads()) require_files();
    VerifyJob& job = open.emplace(flags).job;
    std::string common = flags.model + ", " + flags.dump + ", " + flags.ranks.all_reduce;
    for (std::shared_ptr<Backend>& backend : job.backends) {
      backend = across_ranks(backend, *ranks, flags.ranks.reduce_in());
      common += ", " + backend->name();
    }
    ranked.emplace(*ranks, job);
    return common;
  });
  return ready && ranked ? ranked->run() : std::nullopt;
}

}  // namespace

Action verify_command(CLI::App& app) {
  const auto flags = std::make_shared<VerifyFlags>();
  app.add_option("--model", flags->model, "A Hugging Face folder")->type_name("DIR")->required();
  app.add_option("--dump", flags->dump, "HDF5, safetensors, or a folder of .npy files")
      ->type_name("FILE")
      ->required();
  app.add_option("--names", flags->dump_options.names,
                 "Map an engine's tensor names: llama.cpp, or a JSON file")
      ->type_name("MAP");
  add_backend_flags(app, flags->backends);
  flags->ranks.add_to(app);
  app.add_flag("--isolated-only", flags->isolated_only,
               "Skip the chained pass, which holds all weights on the device");
  app.add_option("--json", flags->json, "Write the verdicts as JSON")->type_name("FILE");
  app.add_option("--out", flags->out, "Write verify.json and verify.html")->type_name("DIR");
  return [flags](const Invocation&) {
    const std::optional<VerifyResult> reported = run_verify(*flags);
    if (!reported) return kExitOk;
    const VerifyResult& result = *reported;
    for (const auto& [path, format] : flags->files()) write_atomically(path, format(result));
    if (flags->json != "/dev/stdout") print_result(verify_terminal(result));
    if (!flags->out.empty()) print_note("wrote " + flags->files().back().first.string());
    return result.first ? kExitFailed : kExitOk;
  };
}

}  // namespace plumbline
