#include "harness/suites/selection.h"

#include <fmt/format.h>
#include <regex.h>

#include <algorithm>
#include <array>
#include <memory>
#include <numeric>
#include <set>
#include <sstream>

#include "harness/base/input_error.h"
#include "harness/cases/workload_spec.h"

namespace plumbline {
namespace {

// The shell splits "--set tokens=4, 8" in two.
std::vector<std::string> rejoined_sets(const std::vector<std::string>& words) {
  std::vector<std::string> sets;
  for (const std::string& word : words) {
    if (sets.empty() || !sets.back().ends_with(',') || word.find('=') != std::string::npos)
      sets.emplace_back();
    sets.back() += word;
  }
  return sets;
}

// Two --set flags for one axis add up.
Axes parse_sets(const std::vector<std::string>& sets, const std::vector<Suite>& suites) {
  std::map<std::string, const AxisSpec*> specs;
  std::vector<std::string> known;
  for (const Suite& suite : suites) {
    for (const AxisSpec& axis : workload_spec(suite.workload).axes) {
      if (specs.emplace(axis.name, &axis).second) known.push_back(axis.name);
    }
  }
  Axes axes;
  for (const std::string_view set : rejoined_sets(sets)) {
    const size_t equals = set.find('=');
    if (equals == std::string_view::npos) {
      throw InputError(fmt::format("--set {}: expected KEY=V1,V2 or KEY=128..32768*4", set));
    }
    const std::string key(trimmed(set.substr(0, equals)));
    if (!specs.contains(key)) throw InputError("--set: " + unknown_name("axis", key, known));
    const std::vector<AxisValue> values = parse_axis_values(*specs[key], set.substr(equals + 1));
    axes[key].insert(axes[key].end(), values.begin(), values.end());
  }
  return axes;
}

// In the workload's order of axes, the last one changing fastest.
std::vector<Case> combinations(const Suite& suite, const Axes& axes, int64_t& room) {
  double count = 1;
  for (const auto& entry : axes) count *= static_cast<double>(entry.second.size());
  if (count > static_cast<double>(room)) {
    throw InputError(fmt::format("{}: a run is limited to {} cases", suite.source, kMaxCases));
  }
  room -= static_cast<int64_t>(count);

  std::vector<Case> cases = {{.suite = suite.name, .workload = suite.workload}};
  for (const AxisSpec& axis : workload_spec(suite.workload).axes) {
    if (!axes.contains(axis.name)) continue;
    std::vector<Case> longer;
    for (const Case& partial : cases) {
      for (const AxisValue& value : axes.at(axis.name)) {
        longer.push_back(partial.with(axis.name, value));
      }
    }
    cases = std::move(longer);
  }
  return cases;
}

Case with_links_followed(Case c) {
  const WorkloadSpec& workload = workload_spec(c.workload);
  for (auto& [axis, value] : c.params) {
    const auto* followed = std::get_if<std::string>(&value);
    if (followed == nullptr || !find_axis(workload, axis)->choices.empty()) continue;
    const auto source = std::ranges::find(c.params, *followed, [](auto& p) { return p.first; });
    if (source == c.params.end() || !std::holds_alternative<int64_t>(source->second)) {
      throw InputError(fmt::format("{} follows {}, which has no number", axis, *followed));
    }
    value = source->second;
  }
  return c;
}

class CaseCollector {
 public:
  explicit CaseCollector(Axes sets) : sets_(std::move(sets)) {}

  void add(const Suite& suite, Axes axes, const Geometry& model) {
    const WorkloadSpec& workload = workload_spec(suite.workload);
    // Only what the command line changed may be left out for not fitting.
    bool changed = !model.empty();
    for (const AxisSpec& axis : workload.axes) {
      // What a model does not set it does not have, whatever the suite's own model has.
      if (!model.empty() && axis.optional && std::ranges::count(model_axes(), axis.name) > 0)
        axes.erase(axis.name);
      if (model.contains(axis.name)) axes[axis.name] = {model.at(axis.name)};
      if (sets_.contains(axis.name)) axes[axis.name] = sets_.at(axis.name);
      changed |= sets_.contains(axis.name);
    }
    for (const Case& partial : combinations(suite, axes, room_)) {
      try {
        keep(resolve(fitted(with_links_followed(partial))));
        used_.insert(partial.params.begin(), partial.params.end());
      } catch (const InputError& error) {
        const std::string message = fmt::format("{}: {}", suite.source, error.what());
        if (!changed) throw InputError(message);
        if (dropped_.emplace(suite.source, message).second) notes_.insert("left out of " + message);
        for (const auto& param : partial.params) failures_.emplace(param, message);
      }
    }
  }

  Selection finish() {
    for (const auto& [axis, values] : sets_) {
      for (const AxisValue& value : values) {
        if (!used_.contains({axis, value})) throw InputError(failures_.at({axis, value}));
      }
    }
    if (cases_.empty()) throw InputError(dropped_.begin()->second);
    return {std::move(cases_), {notes_.begin(), notes_.end()}};
  }

 private:
  using Param = std::pair<std::string, AxisValue>;

  void keep(const Case& c) {
    used_.insert(c.params.begin(), c.params.end());
    if (!names_.insert(c.name()).second) return;
    cases_.push_back(c);
  }

  Case fitted(Case c) {
    const auto give_way = [&](const char* axis, const char* to, int64_t value) {
      if (sets_.contains(axis) || !sets_.contains(to) || value == c.number(axis)) return;
      notes_.insert(fmt::format("{}: {} is adjusted where it does not fit {}", c.suite, axis, to));
      c = c.with(axis, value);
    };
    const auto usable = [&](const char* axis) { return c.has(axis) && c.number(axis) > 0; };
    if (usable("q_len") && usable("kv_len")) {
      give_way("q_len", "kv_len", std::min(c.number("q_len"), c.number("kv_len")));
      give_way("kv_len", "q_len", std::max(c.number("q_len"), c.number("kv_len")));
    }
    if (usable("heads") && usable("kv_heads")) {
      const int64_t heads = c.number("heads");
      const int64_t kv_heads = c.number("kv_heads");
      give_way("kv_heads", "heads", std::gcd(heads, kv_heads));
      give_way("heads", "kv_heads", std::max<int64_t>(heads / kv_heads, 1) * kv_heads);
    }
    return c;
  }

  Axes sets_;
  int64_t room_ = kMaxCases;
  std::vector<Case> cases_;
  std::set<std::string> names_;
  std::set<std::string> notes_;
  std::map<std::string, std::string> dropped_;
  std::set<Param> used_;
  std::map<Param, std::string> failures_;
};

}  // namespace

NameFilter name_filter(const std::string& pattern) {
  auto compiled = std::make_unique<regex_t>();
  if (const int error = regcomp(compiled.get(), pattern.c_str(), REG_EXTENDED | REG_NOSUB)) {
    std::array<char, 128> message{};
    regerror(error, compiled.get(), message.data(), message.size());
    throw InputError(fmt::format("--filter '{}': {}", pattern, message.data()));
  }
  const std::shared_ptr<regex_t> regex(compiled.release(), [](regex_t* owned) {
    regfree(owned);
    delete owned;
  });
  return [regex](const std::string& name) {
    return regexec(regex.get(), name.c_str(), 0, nullptr, 0) == 0;
  };
}

Selection select_cases(const std::vector<Suite>& suites, const Overrides& overrides) {
  CaseCollector collector(parse_sets(overrides.sets, suites));
  for (const Suite& suite : suites) {
    for (const Geometry& layer : overrides.layers) {
      for (const Axes& sweep : suite.sweeps) collector.add(suite, sweep, layer);
    }
  }
  Selection selection = collector.finish();
  const NameFilter wanted = name_filter(overrides.filter);
  const std::string example = selection.cases.front().name();
  std::erase_if(selection.cases, [&](const Case& c) { return !wanted(c.name()); });
  if (selection.cases.empty()) {
    throw InputError(fmt::format("--filter '{}' matches no case; names look like {}",
                                 overrides.filter, example));
  }
  return selection;
}

Shard parse_shard(std::string_view text) {
  Shard shard;
  char slash = 0;
  std::istringstream stream{std::string(trimmed(text))};
  stream >> shard.index >> slash >> shard.count;
  if (!stream || !stream.eof() || slash != '/' || shard.index < 1 || shard.index > shard.count) {
    throw InputError(fmt::format("--shard {}: expected I/N with I from 1 to N, as in 1/4", text));
  }
  return shard;
}

}  // namespace plumbline
