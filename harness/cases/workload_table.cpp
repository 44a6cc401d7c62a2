#include <algorithm>

#include "harness/base/input_error.h"
#include "harness/cases/op_module.h"

namespace plumbline {

WorkloadSpec decoder_layer_workload();

const std::vector<WorkloadSpec>& workload_specs() {
  // The order of the self-test's stored results. Any other workload follows these.
  constexpr std::array kFirst = {
      "attention",        "rope",         "rmsnorm",       "linear",  "all_reduce",
      "gated_activation", "top_k",        "route_weights", "experts", "scale",
      "cached_attention", "cache_append", "hadamard"};
  static const std::vector<WorkloadSpec> kSpecs = [&] {
    std::vector<WorkloadSpec> specs = {decoder_layer_workload()};
    for (const Op& op : blank_ops())
      std::ranges::copy(module_of(op).workloads, std::back_inserter(specs));
    std::ranges::stable_sort(specs, {}, [&](const WorkloadSpec& spec) {
      return std::find(kFirst.begin(), kFirst.end(), spec.name);
    });
    return specs;
  }();
  return kSpecs;
}

const WorkloadSpec& workload_spec(std::string_view name) {
  const auto found = std::ranges::find(workload_specs(), name, &WorkloadSpec::name);
  if (found != workload_specs().end()) return *found;
  std::vector<std::string> names;
  for (const WorkloadSpec& spec : workload_specs()) names.push_back(spec.name);
  throw InputError(unknown_name("workload", name, names));
}

std::any origin_of(const Case& c) {
  const auto origin = workload_spec(c.workload).origin;
  return origin != nullptr ? origin(c) : std::any();
}

}  // namespace plumbline
