#include "harness/sweep/catalogue.h"

#include "harness/cases/workload_spec.h"
#include "harness/sweep/json.h"

namespace plumbline {

std::string catalogue_json(const std::vector<BackendListing>& backends, const ModelConfig* model) {
  ResultJson json = {{"plumbline_version", kResultVersion}};
  for (const Suite& suite : load_suites("all")) {
    json["suites"].push_back(
        {{"name", suite.name}, {"workload", suite.workload}, {"summary", suite.summary}});
  }
  for (const WorkloadSpec& workload : workload_specs()) {
    for (const AxisSpec& axis : workload.axes) {
      ResultJson entry = {{"name", axis.name}, {"help", axis.help}};
      std::visit([&](const auto& value) { entry["default"] = value; }, axis.fallback);
      if (axis.choices.empty()) {
        entry["min"] = axis.min;
        entry["max"] = axis.max;
      } else {
        entry["choices"] = axis.choices;
      }
      json["axes"][workload.name].push_back(entry);
    }
  }
  for (const auto& [name, geometry] : presets()) {
    for (const auto& [axis, value] : geometry) {
      ResultJson& entry = json["presets"][name][axis];
      std::visit([&](const auto& held) { entry = held; }, value);
    }
  }
  for (const BackendListing& backend : backends) {
    json["backends"].push_back({{"name", backend.name}, {"summary", backend.summary}});
  }
  if (model != nullptr) json["model"] = model->json();
  return json_text(json, 2) + '\n';
}

std::string case_list_json(const std::vector<Case>& cases) {
  return json_text({{"plumbline_version", kResultVersion}, {"cases", cases}}, 2) + '\n';
}

}  // namespace plumbline
