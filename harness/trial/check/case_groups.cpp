#include <sstream>
#include <stdexcept>

#include "harness/trial/check/edge_cases.h"

namespace plumbline {

std::pair<const WorkloadSpec&, const CaseGroup&> case_group(std::string_view name) {
  for (const WorkloadSpec& spec : workload_specs()) {
    for (const CaseGroup& group : spec.groups) {
      if (name == (group.name.empty() ? spec.name : group.name)) return {spec, group};
    }
  }
  throw std::out_of_range("no group of cases is called " + std::string(name));
}

std::vector<Case> edge_cases(std::string_view name) {
  const auto [spec, group] = case_group(name);
  return cases_of_rows(spec.name, group.edges);
}

std::vector<Case> cases_of_rows(const std::string& workload, const std::string& text) {
  std::vector<Case> cases;
  std::istringstream rows(text);
  for (std::string row; std::getline(rows, row);) {
    std::istringstream words(row);
    Case c{.workload = workload};
    for (const AxisSpec& axis : workload_spec(workload).axes) {
      int64_t size = 0;
      if (axis.choices.empty() && !axis.optional && words >> size) c = c.with(axis.name, size);
    }
    std::string variant;
    words >> variant;
    for (std::string word; words >> word;) {
      const size_t equals = word.find('=');
      if (equals == std::string::npos) {
        cases.push_back(c.with("variant", variant).with("input", word));
      } else {
        c = c.with(word.substr(0, equals), axis_value_of(word.substr(equals + 1)));
      }
    }
  }
  return cases;
}

}  // namespace plumbline
