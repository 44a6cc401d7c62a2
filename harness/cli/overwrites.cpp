#include <fmt/format.h>

#include <CLI/CLI.hpp>
#include <filesystem>
#include <set>

#include "harness/base/atomic_file.h"
#include "harness/base/input_error.h"
#include "harness/cli/model_run.h"
#include "harness/models/model_folder.h"
#include "harness/sweep/result_file.h"

namespace plumbline {
namespace {

namespace fs = std::filesystem;

struct NamedFile {
  std::string flag;
  fs::path path;
};

// Whether `file` is `other`, or lies in it.
bool lies_at(const fs::path& file, const fs::path& other) {
  std::error_code error;
  if (equivalent(file, other, error)) return true;
  const fs::path inner = weakly_canonical(absolute(file, error), error);
  const fs::path outer = weakly_canonical(absolute(other, error), error);
  return !inner.empty() && !outer.empty() && std::ranges::mismatch(outer, inner).in1 == outer.end();
}

// The files that exist of those that a flag's value stands for.
std::vector<fs::path> files_read(const std::string& flag, const std::string& value) {
  static const std::set<std::string> kPathFlags = {
      "--add",     "--baseline", "--dump",   "--embeddings", "--load-cache", "--names",
      "--names-a", "--names-b",  "--pixels", "--plugin",     "--suite"};
  std::error_code ignored;
  std::vector<fs::path> files;
  if (flag == "--model" || flag == "--assistant" || flag == "--source") {
    files = model_files(value);
  } else if (flag == "--lora" || flag == "--control-vector") {
    const fs::path path = scaled_file(value).first;
    files = {path};
    if (is_directory(path, ignored))
      files = {path / "adapter_config.json", path / "adapter_model.safetensors"};
  } else if (!flag.starts_with('-') || kPathFlags.contains(flag)) {
    const fs::path path = value;
    files = {path};
    if (is_directory(path, ignored)) {
      files = {path / "results.json", path / "dump.json", path / "steps"};
      if (flag == "result") files.push_back(path / "verify.json");
    }
  } else if (value.starts_with('@')) {
    files = {value.substr(1)};
  }
  // A history is read and written, and --add makes it.
  std::erase_if(files,
                [&](const fs::path& file) { return flag != "database" && !exists(file, ignored); });
  return files;
}

}  // namespace

void refuse_overwrites(const CLI::App& app, std::string_view out_files) {
  static const std::set<std::string> kOutputFlags = {"--json", "--junit", "--logits", "--markdown",
                                                     "--save-cache"};
  std::vector<NamedFile> inputs;
  std::vector<NamedFile> outputs;
  for (const CLI::Option* option : app.get_options()) {
    const std::string flag = option->get_name();
    for (const std::string& value : option->results()) {
      if (value.empty()) continue;
      if (kOutputFlags.contains(flag)) {
        outputs.push_back({flag, value});
      } else if (flag == "--out") {
        for (const std::string& name : CLI::detail::split_up(std::string(out_files)))
          outputs.push_back({flag, fs::path(value) / name});
      } else {
        for (const fs::path& file : files_read(flag, value)) inputs.push_back({flag, file});
      }
    }
  }

  for (const NamedFile& output : outputs) {
    if (output.path == "/dev/null") continue;
    for (const NamedFile& input : inputs) {
      // `report` draws a folder again in place, and leaves the JSON there alone.
      const bool redrawn =
          input.flag == "result" && output.flag == "--out" && output.path.extension() == ".json";
      if (redrawn || !lies_at(output.path, input.path)) continue;
      throw InputError(fmt::format("{} would overwrite {}, which is an input ({})", output.flag,
                                   output.path.string(), input.flag));
    }
    for (const NamedFile& other : outputs) {
      if (&other == &output) continue;
      // Two streams may well be one terminal.
      const bool same =
          is_special_file(output.path) && is_special_file(other.path)
              ? output.path == other.path
              : lies_at(output.path, other.path) || lies_at(output.path, journal_of(other.path));
      if (!same) continue;
      throw InputError(fmt::format("{} and {} would both write {}", output.flag, other.flag,
                                   output.path.string()));
    }
  }
}

}  // namespace plumbline
