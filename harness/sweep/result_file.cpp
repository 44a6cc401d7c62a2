#include "harness/sweep/result_file.h"

#include <fmt/format.h>
#include <fmt/ranges.h>

#include <algorithm>
#include <cerrno>
#include <cstring>
#include <fstream>

#include "harness/base/input_error.h"
#include "harness/io/file_kind.h"
#include "harness/sweep/json.h"

namespace plumbline {
namespace {

// Google Benchmark's compare.py needs repetitions for its U test, and pools those of all cases for
// its overall figure. So every case has as many, each the median of a run of rounds.
std::vector<double> repetitions_of(const Timing& timing) {
  constexpr int64_t kRepetitions = 5;  // the least number of rounds, but for very slow calls
  const std::vector<double>& rounds = timing.samples_s;
  std::vector<double> medians;
  for (int64_t i = 0; i < kRepetitions && !rounds.empty(); ++i) {
    const int64_t first = i * std::ssize(rounds) / kRepetitions;
    const int64_t end = std::max((i + 1) * std::ssize(rounds) / kRepetitions, first + 1);
    medians.push_back(median({rounds.begin() + first, rounds.begin() + end}));
  }
  return medians;
}

void append_benchmarks(const CaseResult& result, const Timing& timing, int64_t family,
                       std::vector<std::string>& lines) {
  const std::vector<double> repetitions = repetitions_of(timing);
  ResultJson row = {{"name", result.name()},
                    {"family_index", family},
                    {"per_family_instance_index", 0},
                    {"run_name", result.name()},
                    {"run_type", "iteration"},
                    {"repetitions", repetitions.size()},
                    {"threads", 1},
                    {"iterations", timing.calls_per_sample},
                    {"time_unit", "ns"}};
  const auto append = [&](double seconds) {
    row["real_time"] = row["cpu_time"] = seconds * 1e9;
    lines.push_back(json_text(row));
  };
  for (size_t index = 0; index < repetitions.size(); ++index) {
    row["repetition_index"] = index;
    append(repetitions[index]);
  }
  row.erase("repetition_index");
  row["name"] = result.name() + "_median";
  row["run_type"] = "aggregate";
  row["aggregate_name"] = "median";
  row["aggregate_unit"] = "time";
  append(timing.median_s);
}

RunResult result_from(const ResultJson& json) {
  if (!json.contains("plumbline_version")) {
    throw InputError("not a Plumbline result: it has no 'plumbline_version'");
  }
  if (json["plumbline_version"] != kResultVersion) {
    throw InputError(fmt::format("it is of version {}, and this release reads version {} only",
                                 json_text(json["plumbline_version"]), kResultVersion));
  }
  for (const auto& [key, command] : {std::pair{"dump", "verify"},
                                     {"only_in_a", "diff"},
                                     {"changes", "compare"},
                                     {"sequences", "generate"}}) {
    if (json.contains(key))
      throw InputError(fmt::format("it is the result of `{}`, not of a sweep or a check", command));
  }
  if (!json.contains("cases") || !json["cases"].is_array() || !json.contains("context")) {
    throw InputError("not the result of a sweep or a check: it needs 'context' and 'cases'");
  }
  RunResult run{.context = json["context"].get<RunContext>()};
  for (const ResultJson& entry : json["cases"]) {
    try {
      run.cases.push_back(entry.get<CaseResult>());
    } catch (const InputError& error) {
      throw InputError(fmt::format("cases[{}]: {}", run.cases.size(), error.what()));
    }
  }
  return run;
}

}  // namespace

// One line per case and per repetition: the file stays small, and can be searched with grep.
std::string result_json(const RunResult& run) {
  std::vector<std::string> cases;
  std::vector<std::string> benchmarks;
  int64_t family = 0;
  for (const CaseResult& result : run.cases) {
    ResultJson json = result;
    if (run.context.timed && !result.timing) {
      for (const char* key : {"median_s", "bound", "roofline_fraction"}) json[key] = nullptr;
    }
    cases.push_back(json_text(json));
    // That format cannot mark a time as wrong, so a wrong peer's stays out of it.
    if (result.timing && result.status == Status::passed) {
      append_benchmarks(result, *result.timing, family++, benchmarks);
    }
  }
  return fmt::format(
      "{{\n\"plumbline_version\": {},\n\"context\": {},\n\"cases\": [\n{}\n],\n"
      "\"benchmarks\": [\n{}\n]\n}}\n",
      kResultVersion, json_text(run.context, 2), fmt::join(cases, ",\n"),
      fmt::join(benchmarks, ",\n"));
}

std::string compact_result_json(const RunResult& run) {
  return json_text(
      {{"plumbline_version", kResultVersion}, {"context", run.context}, {"cases", run.cases}});
}

std::string counts_json(const std::vector<KernelCounts>& counts) { return json_text(counts); }

RunResult parse_result(std::string_view text, const std::string& source) {
  if (text.empty()) throw InputError(source + ": the file is empty");
  require_json(source, text, "a result in JSON");
  try {
    // "benchmarks" is made from the samples, so it is not kept.
    return result_from(parse_stored_json(text, "cases", "benchmarks"));
  } catch (const ResultJson::exception& error) {
    throw InputError(fmt::format("{}: truncated, or not JSON: {}", source, error.what()));
  } catch (const InputError& error) {
    throw InputError(fmt::format("{}: {}", source, error.what()));
  }
}

std::filesystem::path journal_of(const std::filesystem::path& result) {
  return result.string() + ".journal";
}

RunResult read_result(const std::filesystem::path& path) {
  std::error_code ignored;
  const auto file = std::filesystem::is_directory(path, ignored) ? path / "results.json" : path;
  const std::filesystem::path journal = journal_of(file);
  // A file that is missing has the earliest time.
  if (is_regular_file(journal, ignored) && file_size(journal, ignored) > 0 &&
      last_write_time(journal, ignored) >= last_write_time(file, ignored)) {
    throw InputError(
        fmt::format("{} is unfinished: its latest run is still going, or was killed; --resume "
                    "finishes it, and deleting {} drops it",
                    file.string(), journal.string()));
  }
  return parse_result(read_whole_file(file), file);
}

std::string read_whole_file(const std::filesystem::path& path) {
  const auto refuse = [&](const std::string& cause) {
    return InputError(fmt::format("cannot read {}: {}", path.string(), cause));
  };
  std::error_code error;
  const uintmax_t bytes = std::filesystem::file_size(path, error);
  if (error) throw refuse(error.message());
  if (bytes > 1 << 30) throw refuse("it is larger than 1 GiB");
  std::string text(bytes, '\0');
  std::ifstream file(path, std::ios::binary);
  if (!file.read(text.data(), std::ssize(text))) throw refuse(std::strerror(errno));
  return text;
}

}  // namespace plumbline
