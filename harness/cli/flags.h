#pragma once

#include <filesystem>
#include <string>
#include <vector>

#include "harness/cli/command.h"
#include "harness/sweep/backend_selection.h"
#include "harness/sweep/results.h"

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

// --backend, --plugin, --fallback, --cuda-arch and --threads.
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

}  // namespace plumbline
