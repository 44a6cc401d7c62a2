#pragma once

#include <string>
#include <vector>

#include "harness/cli/command.h"
#include "harness/measure/backend_selection.h"
#include "harness/measure/results.h"

namespace CLI {
class Validator;
}

namespace plumbline {

// Flags that several commands share. Each struct must outlive the parsing of its flags.

CLI::Validator seconds_up_to(double most);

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

  void add_to(CLI::App& app);
  // Where the result's JSON goes, if anywhere.
  std::string result_path() const;
  // Throws before the run what would otherwise be thrown after it.
  void require_writable() const;
  // Prints the table, and writes the files that were asked for.
  void publish(const RunResult& run, const BackendSelection& backends = {}) const;
};

}  // namespace plumbline
