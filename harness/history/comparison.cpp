#include "harness/history/comparison.h"

#include <fmt/format.h>

#include <algorithm>
#include <cmath>
#include <map>

#include "harness/sweep/case_runner.h"
#include "harness/sweep/json.h"

namespace plumbline {
namespace {

constexpr double kUnchangedWithin = 1.05;
// What a busy shared host's bandwidth has been seen to swing by.
constexpr double kNoisyHostDrift = 1.7;

// Of a median's logarithm. For normal samples it is 1.253 sigma / sqrt(n), and the interquartile
// range is 1.349 sigma.
double median_error(const Timing& timing) {
  const auto rounds = static_cast<double>(std::max<size_t>(timing.samples_s.size(), 1));
  return 1.253 / 1.349 * timing.spread / std::sqrt(rounds);
}

Judgement judge_stored_times(const Timing& older, const Timing& newer, double drift) {
  const double time = newer.median_s / older.median_s;
  const double margin = std::exp(1.96 * std::hypot(median_error(older), median_error(newer)));
  const bool has_roofs = older.roofline_fraction > 0 && newer.roofline_fraction > 0;
  const double share = has_roofs ? older.roofline_fraction / newer.roofline_fraction : time;
  const auto steady = [](const Timing& timing) {
    return !timing.flagged("noisy") && !timing.flagged("throttled");
  };
  const bool trusted = has_roofs && steady(older) && steady(newer);
  const double limit = margin * std::max(1 + drift, trusted ? 1 : kNoisyHostDrift);

  Judgement judgement{.time_ratio = Ratio{time, time / margin, time * margin}};
  const double least = std::min(time, share);
  const double most = std::max(time, share);
  if (least > limit) {
    judgement.change = Change::slower;
    judgement.reason = fmt::format("{:.2f} times the time, beyond the host's drift", time);
  } else if (most < 1 / limit) {
    judgement.change = Change::faster;
  } else if (std::abs(std::log(time)) <= std::log(kUnchangedWithin)) {
    judgement.change = Change::same;
  } else if (std::abs(std::log(share)) <= std::log(kUnchangedWithin)) {
    judgement.reason = "the roof moved as much as the time";
  } else {
    judgement.reason = trusted ? "within the host's drift" : "within a noisy host's drift";
  }
  return judgement;
}

Judgement judge_change(const Comparison& runs, const CaseResult& older, const CaseResult& newer,
                       double drift) {
  if (auto regression = judge_numbers(older, newer)) return *regression;
  if (newer.status != older.status) {
    return {Change::inconclusive,
            fmt::format("was {}, now {}", name_of(older.status), name_of(newer.status))};
  }
  if (newer.status != Status::passed) return {Change::same, "still " + name_of(newer.status)};
  if (newer.gate && runs.older.run_id != runs.newer.run_id) {
    Judgement paired = *newer.gate;
    if (paired.reason.empty()) paired.reason = "paired with the newer run's --baseline";
    return paired;
  }
  if (!older.timing && !newer.timing) return {Change::same};
  if (!older.timing || !newer.timing) return {Change::inconclusive, "only one run has a time"};
  Judgement judgement = judge_stored_times(*older.timing, *newer.timing, drift);
  if (runs.hardware_differs()) {
    judgement.change = Change::inconclusive;
    judgement.reason = "the hardware differs";
  }
  return judgement;
}

std::optional<std::string> comparison_shortfall(const Comparison& comparison,
                                                const RunResult& newer) {
  if (!comparison.older.complete) return "the older run was stopped before its last case";
  if (const auto own = newer.shortfall()) return "in the newer result, " + *own;
  if (comparison.cases.empty()) return "the runs have no case in common";
  const auto passes = [](const CaseChange& c) { return c.newer.status == Status::passed; };
  if (std::ranges::none_of(comparison.cases, passes))
    return "no case that the runs have in common passes";
  return std::nullopt;
}

}  // namespace

bool Comparison::fails() const {
  return !new_failures.empty() || std::ranges::any_of(cases, [](const CaseChange& change) {
    return !change.newer.peer && is_regression(change.judgement.change);
  });
}

Comparison compare_runs(const RunResult& older, const RunResult& newer, double drift) {
  Comparison comparison{older.context, newer.context};
  std::map<std::string, const CaseResult*> unmatched;
  for (const CaseResult& result : older.cases) unmatched[result.name()] = &result;
  for (const CaseResult& result : newer.cases) {
    if (const auto match = unmatched.extract(result.name())) {
      const CaseResult& earlier = *match.mapped();
      comparison.cases.push_back(
          {earlier, result, judge_change(comparison, earlier, result, drift)});
    } else {
      comparison.appeared.push_back(result.name());
      if (result.fails()) comparison.new_failures.push_back(result);
    }
  }
  for (const auto& entry : unmatched) comparison.vanished.push_back(entry.first);
  comparison.shortfall = comparison_shortfall(comparison, newer);
  return comparison;
}

std::string comparison_json(const Comparison& comparison) {
  ResultJson changes = ResultJson::array();
  for (const CaseChange& change : comparison.cases) {
    ResultJson json = {{"name", change.newer.name()}};
    to_json(json, change.newer.spec);
    json["backend"] = change.newer.backend;
    to_json(json, change.judgement);
    changes.push_back(std::move(json));
  }
  return json_text({{"plumbline_version", kResultVersion},
                    {"verdict", verdict_word(comparison.fails(), comparison.shortfall)},
                    {"not_judged",
                     comparison.shortfall ? ResultJson(*comparison.shortfall) : ResultJson()},
                    {"hardware_differs", comparison.hardware_differs()},
                    {"old", comparison.older},
                    {"new", comparison.newer},
                    {"changes", changes},
                    {"appeared", comparison.appeared},
                    {"new_failures", comparison.new_failures},
                    {"vanished", comparison.vanished}},
                   2) +
         '\n';
}

}  // namespace plumbline
