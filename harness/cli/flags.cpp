#include "harness/cli/flags.h"

#include <fmt/format.h>
#include <fmt/ranges.h>

#include <CLI/CLI.hpp>
#include <algorithm>

#include "harness/base/atomic_file.h"
#include "harness/base/input_error.h"
#include "harness/io/dtype_spelling.h"
#include "harness/io/name_map.h"
#include "harness/models/config.h"
#include "harness/report/reports.h"
#include "harness/report/text.h"
#include "harness/sweep/result_file.h"

namespace plumbline {
namespace {

std::vector<Geometry> kinds_of_layer(const std::string& model) {
  if (presets().contains(model)) return {presets().at(model)};
  std::error_code ignored;
  if (model.find('/') == std::string::npos && !model.ends_with(".json") &&
      !model.ends_with(".gguf") && !std::filesystem::exists(model, ignored))
    throw InputError("--model: " + unknown_name("preset", model, keys_of(presets())));
  std::vector<Geometry> kinds;
  for (const Geometry& kind : read_model_config(model)->layer_shapes()) {
    if (std::ranges::count(kinds, kind) == 0) kinds.push_back(kind);
  }
  return kinds;
}

using RunFormat = std::string (*)(const RunResult&);

// The JSON first: everything else can be drawn again from it.
std::vector<std::pair<std::filesystem::path, RunFormat>> wanted_files(const OutputFlags& flags) {
  std::vector<std::pair<std::filesystem::path, RunFormat>> files;
  if (!flags.json.empty()) files.emplace_back(flags.json, result_json);
  if (const std::filesystem::path out = flags.out; !out.empty()) {
    if (!flags.is_source(out / "results.json"))
      files.emplace_back(out / "results.json", result_json);
    files.emplace_back(out / "results.csv", run_csv);
    files.emplace_back(out / "report.html", run_html);
  }
  if (!flags.junit.empty()) files.emplace_back(flags.junit, run_junit);
  if (!flags.markdown.empty()) files.emplace_back(flags.markdown, run_markdown);
  return files;
}

}  // namespace

// CLI11's own range lets NaN through.
CLI::Validator seconds_up_to(double most) {
  return {[most](const std::string& text) {
            const double value = std::strtod(text.c_str(), nullptr);
            if (value > 0 && value <= most) return std::string();
            return fmt::format("{} is not a number of seconds above 0 and up to {}", text, most);
          },
          ""};
}

void add_model_flag(CLI::App& app, std::string& model) {
  app.add_option("--model", model,
                 "A Hugging Face folder, a GGUF, or the hub name of a downloaded model")
      ->type_name("DIR")
      ->required();
}

void add_names_flag(CLI::App& app, const std::string& flag, std::optional<std::string>& names,
                    std::string_view whose) {
  const std::string help = fmt::format("Map {} tensor names: {}, or a JSON file", whose,
                                       fmt::join(shipped_name_maps(), ", "));
  app.add_option(flag, names, help)->type_name("MAP");
}

void add_timeout_flag(CLI::App& app, double& seconds) {
  app.add_option("--timeout", seconds,
                 "Seconds without progress after which a kernel or a rank has hung")
      ->capture_default_str()
      ->check(seconds_up_to(1e6));
}

void add_dtype_flag(CLI::App& app, std::string& dtype) {
  app.add_option("--dtype", dtype, "What to compute in; the default is the checkpoint's")
      ->check(CLI::IsMember({"fp32", "fp16", "bf16"}))
      ->transform([](const std::string& text) {
        const std::optional<DType> spelled = dtype_spelled(text);
        return spelled ? std::string(name_of(*spelled)) : text;
      });
}

void add_backend_flags(CLI::App& app, BackendSelection& selection) {
  app.add_option("--backend", selection.names,
                 "A back end; repeatable. The default is cuda where a GPU answers, else cpu")
      ->type_name("NAME")
      ->delimiter(',')
      ->transform([](const std::string& name) { return CLI::detail::trim_copy(name); });
  app.add_option("--plugin", selection.plugins, "Add a plugin's back ends; repeatable")
      ->type_name("FILE");
  app.add_option("--fallback", selection.fallback,
                 "The back end for the ops of a layer that a plugin lacks")
      ->type_name("NAME");
  app.add_flag("--emulate", selection.options.emulate,
               "Run what is written for a GPU on the emulator, with no GPU");
  app.add_option("--cuda-arch", selection.options.cuda_arch,
                 "The emulated chip; the default is both for our kernels, and 90a for a plugin's")
      ->check(CLI::IsMember({"80", "90a"}));
  app.add_option("--threads", selection.threads, "CPU threads; the default is all that it may use")
      ->check(CLI::Range(1, 1024));
}

void CaseFlags::add_to(CLI::App& app) {
  app.add_option("--suite", suites, "A built-in suite, a TOML file, or all; repeatable")
      ->type_name("NAME|FILE");
  app.add_option("--set", overrides.sets, "Replace an axis: kv_len=512,2k or kv_len=128..32768*4")
      ->type_name("KEY=VALUES");
  app.add_option("--model", model,
                 "Take the geometry from a preset, a folder, a config.json or a GGUF")
      ->type_name("MODEL");
  app.add_option("--filter", overrides.filter, "Keep the cases whose name matches")
      ->type_name("REGEX");
  app.add_option("--shard", shard, "Keep part I of N, counting from 1")->type_name("I/N");
}

std::vector<Case> CaseFlags::cases() const {
  if (suites.empty()) throw InputError("--suite is required; `bench list` names the suites");
  std::vector<Suite> loaded;
  for (const std::string& name : suites) {
    for (Suite& suite : load_suites(name)) loaded.push_back(std::move(suite));
  }
  Overrides all = overrides;
  if (!model.empty()) all.layers = kinds_of_layer(model);
  Selection selection = select_cases(loaded, all);
  for (const std::string& note : selection.notes) print_note(note);
  return std::move(selection.cases);
}

void OutputFlags::add_to(CLI::App& app) {
  app.add_option("--json", json, "Write the results as JSON")->type_name("FILE");
  app.add_option("--out", out, "Write results.json, results.csv and report.html")->type_name("DIR");
  app.add_option("--junit", junit, "Write JUnit XML")->type_name("FILE");
  app.add_option("--markdown", markdown, "Write a Markdown summary")->type_name("FILE");
}

bool OutputFlags::is_source(const std::filesystem::path& file) const {
  std::error_code ignored;
  return equivalent(file, source, ignored);
}

std::string OutputFlags::result_path() const {
  return out.empty() ? json : (std::filesystem::path(out) / "results.json").string();
}

void OutputFlags::require_writable() const {
  for (const auto& file : wanted_files(*this)) plumbline::require_writable(file.first);
}

void OutputFlags::mark_unfinished(RunContext context) const {
  context.complete = false;
  if (!junit.empty() && !is_special_file(junit)) write_atomically(junit, run_junit({context}));
}

void OutputFlags::publish(const RunResult& run, const BackendSelection& backends) const {
  std::string plugin_flags;
  for (const std::string& plugin : backends.plugins)
    plugin_flags += " --plugin " + shell_word(plugin);
  if (!backends.fallback.empty()) plugin_flags += " --fallback " + shell_word(backends.fallback);
  if (backends.options.emulate) plugin_flags += " --emulate";
  if (!backends.options.cuda_arch.empty())
    plugin_flags += " --cuda-arch " + backends.options.cuda_arch;
  // A closed pipe must not cost the files, nor a full disk the table.
  std::exception_ptr failure;
  try {
    for (const auto& [path, format] : wanted_files(*this)) write_atomically(path, format(run));
  } catch (const InputError&) {
    failure = std::current_exception();
  }
  if (json != "/dev/stdout")
    print_result(run.context.timed ? run_terminal(run) : check_terminal(run, plugin_flags));
  if (failure) std::rethrow_exception(failure);
  if (!out.empty()) print_note("wrote " + (std::filesystem::path(out) / "report.html").string());
}

}  // namespace plumbline
