#include "harness/trial/check/check.h"

#include <algorithm>

#include "harness/trial/check/edge_cases.h"

namespace plumbline {
namespace {

Finding check_once(Backend& backend, const Case& c, uint64_t seed, Effort effort,
                   const std::function<void()>& alive) {
  if (workload_spec(c.workload).make != nullptr) {
    const auto workload = make_workload(c, seed);
    const auto trial = workload->trial(backend);
    return trial->check();
  }
  Oracle oracle(c, seed);
  if (effort == Effort::diagnose) oracle.confirm_causes_on(sibling_cases(backend, c, seed, alive));
  return check_with_properties(backend, oracle, effort);
}

// The boldest first. Some contradict themselves.
std::vector<Case> simpler_cases(const Case& c) {
  std::vector<Case> simpler;
  const std::string variant = "+" + c.text("variant");
  for (size_t plus = 0; variant != "+plain" && plus != std::string::npos;
       plus = variant.find('+', plus + 1)) {
    const std::string rest = std::string(variant).erase(plus, variant.find('+', plus + 1) - plus);
    simpler.push_back(c.with("variant", rest.empty() ? "plain" : rest.substr(1)));
  }
  for (const auto& [axis, value] : c.params) {
    const int64_t* size = std::get_if<int64_t>(&value);
    if (size == nullptr || *size <= 1) continue;
    const int64_t unit = axis == "head_dim" && *size > 8 ? 8 : 1;
    for (const int64_t smaller :
         {unit, *size / 2 / unit * unit, *size - *size / 8 / unit * unit - unit}) {
      if (smaller < 1) continue;
      Case next = c.with(axis, smaller);
      // The axes that depend on this one follow it.
      if (axis == "kv_len") next = next.with("q_len", std::min(c.number("q_len"), smaller));
      if (axis == "kv_heads" && c.has("heads"))
        next = next.with("heads", c.number("heads") / *size * smaller);
      simpler.push_back(std::move(next));
    }
  }
  return simpler;
}

}  // namespace

CheckOutcome check_case(Backend& backend, const Case& c, uint64_t seed, bool shrinks,
                        const std::function<void()>& alive) {
  CheckOutcome outcome{check_once(backend, c, seed, Effort::diagnose, alive)};
  if (outcome.finding.passed) return outcome;

  int tries_left = 120;
  const auto fails_too = [&](const Case& candidate) {
    if (!shrinks || !resolve_if_sound(candidate)) return false;
    alive();
    // A kernel may throw on a shape that it was never meant for. The case stays wrong.
    try {
      return !make_workload(resolve(candidate), seed)->refusal(backend) && tries_left-- > 0 &&
             !check_once(backend, resolve(candidate), seed, Effort::verdict, alive).passed;
    } catch (const std::exception&) {
      return false;
    }
  };
  outcome.smallest = c;
  for (;;) {
    const std::vector<Case> candidates = simpler_cases(*outcome.smallest);
    const auto next = std::ranges::find_if(candidates, fails_too);
    if (next == candidates.end()) return outcome;
    outcome.smallest = *next;
  }
}

}  // namespace plumbline
