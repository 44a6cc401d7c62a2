#pragma once

#include <filesystem>
#include <string>
#include <string_view>
#include <vector>

#include "harness/cli/command.h"
#include "harness/sweep/backend_selection.h"
#include "harness/sweep/results.h"
#include "harness/sweep/sweep.h"

namespace CLI {
class Validator;
}

namespace plumbline {

// Flags that several commands share. Each struct must outlive the parsing of its flags.

CLI::Validator seconds_up_to(double most);

void add_model_flag(CLI::App& app, std::string& model);
// `whose` tensor names it maps.
void add_names_flag(CLI::App& app, const std::string& flag, std::optional<std::string>& names,
                    std::string_view whose);
void add_timeout_flag(CLI::App& app, double& seconds);
void add_dtype_flag(CLI::App& app, std::string& dtype);

// --backend, --plugin, --fallback, --emulate, --cuda-arch and --threads.
void add_backend_flags(CLI::App& app, BackendSelection& selection);

// --suite, --set, --model, --filter and --shard.
struct CaseFlags {
  std::vector<std::string> suites;
  std::string model;
  Overrides overrides;
  std::string shard = "1/1";

  void add_to(CLI::App& app);
  // Of all shards. Prints a note on whatever was adjusted.
  std::vector<Case> cases() const;
  // The edge shapes and probes that `check` derives from those.
  std::vector<Case> cases_to_check() const;
};

// --json, --out, --junit and --markdown, for a sweep or a check.
struct OutputFlags {
  std::string json;
  std::string out;
  std::string junit;
  std::string markdown;
  std::filesystem::path source;  // of a result that is drawn again; --out leaves it alone

  void add_to(CLI::App& app);
  bool is_source(const std::filesystem::path& file) const;
  // Where the result's JSON goes, if anywhere.
  std::string result_path() const;
  // Throws before the run what would otherwise be thrown after it.
  void require_writable() const;
  // As a run starts, so that an earlier run's JUnit cannot stand for one that is killed.
  void mark_unfinished(RunContext context) const;
  // Prints the table, and writes the files that were asked for.
  void publish(const RunResult& run, const BackendSelection& backends = {}) const;
};

// Throws InputError if the parsed flags name a file as an output and also as an input or another
// output, under any spelling or link. A flag means the same in every command, so none is exempt.
// `out_files` are those that --out writes in its folder, with spaces between them.
void refuse_overwrites(const CLI::App& app, std::string_view out_files = "");

// What a sweep and `bench check` have in common.
struct SweepFlags {
  CaseFlags cases;
  OutputFlags outputs;
  SweepPlan plan;

  void add_to(CLI::App& app);
  // Runs `plan.cases` and publishes the result. Returns the exit code.
  int run(const Invocation& invocation);

 private:
  int run_on_ranks();
  int run_and_publish();
};

}  // namespace plumbline
