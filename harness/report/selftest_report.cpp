#include <fmt/format.h>

#include <algorithm>
#include <iterator>
#include <map>

#include "harness/report/reports.h"
#include "harness/report/table.h"
#include "harness/report/text.h"
#include "harness/sweep/json.h"

namespace plumbline {
namespace {

void add_score(const SpecimenScore& score, SpecimenScore& total) {
  total.trials += score.trials;
  total.diagnosed += score.diagnosed;
  total.true_causes += score.true_causes;
  std::ranges::copy(score.false_causes, std::back_inserter(total.false_causes));
  total.worst_over_budget = std::max(total.worst_over_budget, score.worst_over_budget);
  for (size_t rule = 0; rule < kRuleNames.size(); ++rule) {
    total.rejected[rule] += score.rejected[rule];
    total.rejected_on_random[rule] += score.rejected_on_random[rule];
  }
}

SpecimenScore total_score(const SelftestResult& result, bool honest) {
  SpecimenScore total;
  for (const SpecimenScore& score : result.scores) {
    if (score.honest == honest) add_score(score, total);
  }
  return total;
}

Table rules_table(const SpecimenScore& bugs, const SpecimenScore& honest) {
  const auto share = [](int64_t count, int64_t of) {
    return fmt::format("{} ({:.1f}%)", count,
                       100.0 * static_cast<double>(count) / static_cast<double>(of));
  };
  Table table{{{"rule"},
               {fmt::format("caught, of {}", bugs.trials), true},
               {"on random inputs alone", true},
               {fmt::format("false alarms, of {}", honest.trials), true}}};
  for (size_t rule = 0; rule < kRuleNames.size(); ++rule) {
    table.rows.push_back({std::string(kRuleNames[rule]), share(bugs.rejected[rule], bugs.trials),
                          share(bugs.rejected_on_random[rule], bugs.trials),
                          share(honest.rejected[rule], honest.trials)});
  }
  return table;
}

Table bugs_table(const std::map<std::string, SpecimenScore>& bugs) {
  Table table{{{"bug"}, {"trials", true}}};
  for (const std::string_view rule : kRuleNames) table.columns.push_back({std::string(rule), true});
  table.columns.insert(table.columns.end(), {{"diagnosed", true}, {"named", true}});
  for (const auto& [name, score] : bugs) {
    std::vector<Cell> row = {name, fmt::to_string(score.trials)};
    for (const int64_t caught : score.rejected)
      row.emplace_back(fmt::to_string(caught), caught < score.trials ? Tone::bad : Tone::plain);
    row.emplace_back(fmt::to_string(score.diagnosed));
    row.emplace_back(fmt::to_string(score.true_causes));
    table.rows.push_back(std::move(row));
  }
  return table;
}

}  // namespace

std::string selftest_terminal(const SelftestResult& result, bool every_bug) {
  std::map<std::string, SpecimenScore> bugs;
  std::map<std::string, SpecimenScore> honest_kernels;
  std::string notes;
  for (const SpecimenScore& score : result.scores) {
    const std::string name = score.op + ": " + score.name;
    add_score(score, (score.honest ? honest_kernels : bugs)[name]);
    const auto note = [&](const char* what, int64_t count, const std::string& detail) {
      if (count > 0)
        notes += fmt::format("{}: {}, {}, {}\n", what, name, name_of(score.dtype), detail);
    };
    if (score.honest) {
      note("FALSE ALARM", score.rejected[0],
           counted(score.rejected[0], "time") + ", as on " + score.false_alarm);
    } else {
      note("MISSED", score.trials - score.rejected[0],
           "on " + counted(score.trials - score.rejected[0], "seed"));
      for (const std::string& claim : score.false_causes) note("FALSE CAUSE", 1, "on " + claim);
      note("changes no bit", score.unchanged, "on " + counted(score.unchanged, "seed"));
    }
  }
  const SpecimenScore honest = total_score(result, true);
  const SpecimenScore wrong = total_score(result, false);
  notes += fmt::format("Of {} diagnosed, {} got a true cause and {} a false one.\n",
                       counted(wrong.diagnosed, "wrong case"), wrong.true_causes,
                       wrong.false_causes.size());
  return fmt::format(
      "{} planted bugs and {} honest kernels, in 3 dtypes, on {} from {}\n\n{}{}\n{}{}: the honest "
      "kernels used at most {:.2f} of their budget.\n",
      bugs.size(), honest_kernels.size(), counted(result.seeds, "seed"), result.first_seed,
      every_bug ? terminal_table(bugs_table(bugs)) + '\n' : "",
      terminal_table(rules_table(wrong, honest)), notes, result.passed() ? "PASS" : "FAIL",
      honest.worst_over_budget);
}

std::string selftest_json(const SelftestResult& result) {
  const auto by_rule = [](const RuleCounts& counts) {
    ResultJson json;
    for (size_t rule = 0; rule < counts.size(); ++rule)
      json[std::string(kRuleNames[rule])] = counts[rule];
    return json;
  };
  ResultJson kernels = ResultJson::array();
  for (const SpecimenScore& score : result.scores) {
    kernels.push_back({{"op", score.op},
                       {"name", score.name},
                       {"dtype", name_of(score.dtype)},
                       {"honest", score.honest},
                       {"trials", score.trials},
                       {"unchanged", score.unchanged},
                       {"rejected", by_rule(score.rejected)},
                       {"rejected_on_random", by_rule(score.rejected_on_random)},
                       {"diagnosed", score.diagnosed},
                       {"true_causes", score.true_causes},
                       {"false_causes", score.false_causes.size()}});
  }
  return json_text({{"plumbline_version", kResultVersion},
                    {"verdict", result.passed() ? "pass" : "fail"},
                    {"first_seed", result.first_seed},
                    {"seeds", result.seeds},
                    {"kernels", kernels}},
                   1) +
         '\n';
}

}  // namespace plumbline
