#include "harness/sweep/catalogue.h"

#include "harness/base/text.h"
#include "harness/formats/format_module.h"
#include "harness/judge/diagnosis/diagnose.h"
#include "harness/models/family.h"
#include "harness/sweep/json.h"

namespace plumbline {

namespace {

ResultJson causes_json(std::span<const CauseName> causes) {
  ResultJson json = ResultJson::object();
  for (const auto& [id, meaning] : causes) json[std::string(id)] = meaning;
  return json;
}

ResultJson op_json(const Op& op) {
  const OpModule& module = module_of(op);
  ResultJson json = {{"name", name_of(op)},
                     {"summary", module.summary},
                     {"always_handled", split_at(module.always_handled, ' ')},
                     {"causes", causes_json(module.causes)},
                     {"shared_causes", split_at(module.shared_causes, ' ')},
                     {"scalars", ResultJson::array()}};
  for_each_field(op, [&](std::string_view name, const TensorView&, Role role) {
    json[role == Role::output ? "outputs" : "inputs"].push_back(name);
  });
  for_each_scalar(op, [&](std::string_view name, auto) { json["scalars"].push_back(name); });
  return json;
}

}  // namespace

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
  for (const Op& op : blank_ops()) json["ops"].push_back(op_json(op));
  for (const WeightFormat* format : kWeightFormats)
    json["formats"].push_back(
        {{"name", format->name}, {"causes", causes_json(module_of(*format).causes)}});
  json["causes"] = causes_json(kGeneralCauses);
  for (const Family& family : families())
    json["families"].push_back({{"name", family.name}, {"causes", causes_json(family.causes)}});
  if (model != nullptr) json["model"] = model->json();
  return json_text(json, 2) + '\n';
}

std::string case_list_json(const std::vector<Case>& cases) {
  return json_text({{"plumbline_version", kResultVersion}, {"cases", cases}}, 2) + '\n';
}

}  // namespace plumbline
