#include "harness/trial/check/edge_cases.h"

#include <algorithm>
#include <charconv>
#include <set>
#include <sstream>

#include "harness/base/input_error.h"
#include "harness/cases/problem.h"
#include "harness/judge/staged_op.h"

namespace plumbline {
namespace {

std::vector<std::string_view> edge_groups(const std::vector<Case>& suite) {
  const WorkloadSpec& spec = workload_spec(suite[0].workload);
  if (spec.groups_for != nullptr) return spec.groups_for(suite);
  return {spec.name};
}

bool is_quick(const Case& c) {
  if (const auto own = workload_spec(c.workload).is_quick) return own(c);
  return footprint_bytes(layout_of(c)) < 3 << 20 &&
         (!c.has("q_len") || c.number("q_len") * c.number("kv_len") <= 1 << 12);
}

// The edge case with the pinned axes of `source`, unless they contradict it.
std::optional<Case> pinned_edge(Case edge, const Case& source,
                                const std::vector<std::string>& pinned) {
  edge.suite = source.suite;
  for (const auto& [axis, value] : source.params) {
    // Of a layer's axes, only the dtype means the same to the ops inside it.
    const bool applies = axis == "dtype" || edge.workload == source.workload;
    if (applies && std::ranges::count(pinned, axis) > 0) edge = edge.with(axis, value);
  }
  return resolve_if_sound(edge);
}

// Pinned axes can make a generated case huge, and there are hundreds.
bool outgrew(const Case& pinned, const Case& generated) {
  constexpr int64_t kMostGrowth = 20;
  const auto bytes = [](const Case& c) { return footprint_bytes(layout_of(resolve(c))); };
  if (workload_spec(pinned.workload).make != nullptr) return !is_quick(pinned);
  return bytes(pinned) > kMostGrowth << 20 && bytes(pinned) > kMostGrowth * bytes(generated);
}

// One case for each combination of the pinned values.
std::vector<Case> pinned_sources(const std::vector<Case>& suite,
                                 const std::vector<std::string>& pinned) {
  std::vector<Case> sources;
  std::set<std::vector<std::pair<std::string, AxisValue>>> combinations;
  for (const Case& c : suite) {
    auto params = c.params;
    std::erase_if(params,
                  [&](const auto& param) { return std::ranges::count(pinned, param.first) == 0; });
    if (combinations.insert(params).second) sources.push_back(c);
  }
  return sources;
}

// In every dtype, and with the pinned axes of each source.
std::vector<Case> pinned_forms(const Case& edge, const std::vector<Case>& sources,
                               const std::vector<std::string>& pinned) {
  std::vector<Case> forms;
  for (const DType dtype : kComputeDTypes) {
    for (const Case& source : sources) {
      if (auto c = pinned_edge(edge.with("dtype", std::string(name_of(dtype))), source, pinned))
        forms.push_back(*std::move(c));
    }
  }
  return forms;
}

}  // namespace

std::vector<Case> check_cases(const std::vector<Case>& sweep,
                              const std::vector<std::string>& pinned,
                              const std::function<bool(const std::string&)>& wanted) {
  std::vector<Case> cases;
  std::set<std::string> names;
  std::set<std::string> generated;
  const auto add = [&](const Case& c) {
    if (wanted(c.name()) && names.insert(c.name()).second) cases.push_back(c);
  };
  for (auto first = sweep.begin(); first != sweep.end();) {
    const auto end =
        std::find_if(first, sweep.end(), [&](const Case& c) { return c.suite != first->suite; });
    const std::vector<Case> suite(std::exchange(first, end), end);
    const std::vector<Case> sources = pinned_sources(suite, pinned);
    bool an_edge_fits = false;
    for (const std::string_view group : edge_groups(suite)) {
      for (const Case& edge : edge_cases(group)) {
        for (const Case& c : pinned_forms(edge, sources, pinned)) {
          an_edge_fits = true;
          add(c);
        }
      }
    }
    for (const Case& c : suite) {
      if (!an_edge_fits || is_quick(c)) add(c);
    }
    for (const std::string_view group : edge_groups(suite)) {
      for (const Case& edge : generated_cases(group)) {
        for (const Case& c : pinned_forms(edge, sources, pinned)) {
          if (!outgrew(c, edge) && wanted(c.name()) && generated.insert(case_text(c)).second)
            add(c);
        }
      }
    }
  }
  return cases;
}

AxisValue axis_value_of(const std::string& text) {
  int64_t number = 0;
  const auto [end, error] = std::from_chars(text.data(), text.data() + text.size(), number);
  return error == std::errc() && *end == '\0' ? AxisValue(number) : AxisValue(text);
}

std::optional<Case> resolve_if_sound(const Case& c) {
  try {
    return resolve(c);
  } catch (const InputError&) {
    return std::nullopt;
  }
}

std::string case_text(const Case& c) { return Case{c.workload, c.workload, c.params}.name(); }

Case parse_case(std::string_view text) {
  Case c;
  std::istringstream words{std::string(text)};
  for (std::string word; std::getline(words, word, '/');) {
    if (c.workload.empty()) {
      c.suite = c.workload = word;
      continue;
    }
    const size_t colon = word.find(':');
    if (colon == std::string::npos) throw InputError("--case: '" + word + "' is not AXIS:VALUE");
    c = c.with(word.substr(0, colon), axis_value_of(word.substr(colon + 1)));
  }
  return resolve(c);
}

}  // namespace plumbline
