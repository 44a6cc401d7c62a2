#include <fmt/format.h>
#include <fmt/ranges.h>

#include <CLI/CLI.hpp>
#include <memory>

#include "harness/base/atomic_file.h"
#include "harness/base/input_error.h"
#include "harness/cases/workload_spec.h"
#include "harness/cli/flags.h"
#include "harness/models/family.h"
#include "harness/report/table.h"
#include "harness/report/text.h"
#include "harness/sweep/catalogue.h"

namespace plumbline {
namespace {

std::string titled(const std::string& title, const Table& table) {
  return fmt::format("{}\n{}\n", title, terminal_table(table));
}

std::string catalogue_text(const std::vector<BackendListing>& backends) {
  Table suites{{{"suite"}, {"workload"}, {"cases", true}, {""}}};
  for (const Suite& suite : load_suites("all")) {
    suites.rows.push_back({suite.name, suite.workload,
                           std::to_string(select_cases({suite}, {}).cases.size()), suite.summary});
  }
  std::string text = titled("Suites (--suite)", suites);

  for (const WorkloadSpec& workload : workload_specs()) {
    Table axes{{{"axis"}, {"default"}, {"meaning: values"}}};
    for (const AxisSpec& axis : workload.axes) {
      const std::string values = axis.choices.empty()
                                     ? fmt::format("{} to {}", axis.min, axis.max)
                                     : fmt::format("{}", fmt::join(axis.choices, " "));
      axes.rows.push_back({axis.name, to_string(axis.fallback), axis.help + ": " + values});
    }
    text += titled(fmt::format("Axes of {} (--set)", workload.name), axes);
  }

  const std::vector<std::string> shown = geometry_shown();
  Table models{{{"preset"}}};
  for (const std::string& axis : shown) models.columns.push_back({axis, axis != "family"});
  for (const auto& [name, geometry] : presets()) {
    std::vector<Cell>& row = models.rows.emplace_back(1, name);
    for (const std::string& axis : shown) {
      row.emplace_back(geometry.contains(axis) ? to_string(geometry.at(axis))
                       : axis == "family"      ? families()[0].name
                                               : "");
    }
  }
  text += titled("Presets (--model)", models);

  Table listed{{{"back end"}, {""}}};
  for (const BackendListing& backend : backends)
    listed.rows.push_back({backend.name, backend.summary});
  return text + "Back ends (--backend)\n" + terminal_table(listed);
}

std::string model_text(const ModelConfig& config) {
  const std::vector<std::vector<std::string>> rows = config.layer_table();
  Table layers;
  for (const std::string& title : rows[0]) layers.columns.push_back({title, !title.empty()});
  for (size_t i = 1; i < rows.size(); ++i) layers.rows.emplace_back(rows[i].begin(), rows[i].end());
  return config.summary() + '\n' + terminal_table(layers);
}

struct ListFlags {
  CaseFlags cases;
  std::vector<std::string> plugins;
  std::string toml;
  std::string json;

  void run() const {
    if (!toml.empty()) {
      load_suites(toml);  // suggests the nearest name
      if (!built_in_suites().contains(toml)) throw InputError("--toml takes one built-in suite");
      print_result(std::string(built_in_suites().at(toml)));
    } else if (!cases.suites.empty()) {
      list_cases();
    } else {
      const std::vector<BackendListing> backends = list_with_plugins(plugins);
      std::unique_ptr<ModelConfig> model;
      if (!cases.model.empty() && !presets().contains(cases.model))
        model = read_model_config(cases.model);
      if (!json.empty()) write_atomically(json, catalogue_json(backends, model.get()));
      print_result(model ? model_text(*model) : catalogue_text(backends));
    }
  }

  void list_cases() const {
    const Shard shard = parse_shard(cases.shard);
    std::vector<Case> kept;
    int64_t index = 0;
    for (Case& c : cases.cases()) {
      if (shard.holds(index++)) kept.push_back(std::move(c));
    }
    if (!json.empty()) write_atomically(json, case_list_json(kept));
    for (const Case& c : kept) print_result(printable(c.name()) + '\n');
  }
};

}  // namespace

Action list_command(CLI::App& app) {
  const auto flags = std::make_shared<ListFlags>();
  flags->cases.add_to(app);
  app.get_option("--suite")->description("List the cases of this suite instead");
  app.get_option("--model")->description(
      "Show how a folder or config.json is read; with --suite, take its geometry");
  app.add_option("--toml", flags->toml, "Print a built-in suite, to copy and edit")
      ->type_name("NAME");
  app.add_option("--plugin", flags->plugins, "Add a plugin's back ends")->type_name("FILE");
  app.add_option("--json", flags->json, "Write the list as JSON")->type_name("FILE");
  return [flags](const Invocation&) {
    flags->run();
    return kExitOk;
  };
}

}  // namespace plumbline
