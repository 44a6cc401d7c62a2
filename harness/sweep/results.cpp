#include "harness/sweep/results.h"

#include <fmt/format.h>

#include <algorithm>
#include <set>

namespace plumbline {
namespace {

bool was_judged(const CaseResult& result) {
  return result.status == Status::passed || result.status == Status::wrong;
}

// The reason of the first of those cases, as the end of a sentence.
std::string first_reason(const RunResult& run, const std::string& backend) {
  const auto first = std::ranges::find(run.cases, backend, &CaseResult::backend);
  return first == run.cases.end() ? "" : ": " + first->reason;
}

bool gate_has_a_pair(const RunResult& run, const std::string& baseline, const std::string& own) {
  std::set<int64_t> judged;
  for (const CaseResult& result : run.cases) {
    if (result.backend == baseline && was_judged(result)) judged.insert(result.index);
  }
  return std::ranges::any_of(run.cases, [&](const CaseResult& result) {
    return result.backend == own && was_judged(result) && judged.contains(result.index);
  });
}

}  // namespace

double Roofs::seconds_for(double flops, double bytes) const {
  return std::max(flops / flops_per_s, bytes / bytes_per_s);
}

bool Timing::flagged(std::string_view flag) const {
  return std::ranges::find(flags, flag) != flags.end();
}

std::string CaseResult::name() const { return spec.name() + "/backend:" + backend; }

bool CaseResult::fails() const {
  if (peer) return false;
  return status == Status::wrong || status == Status::errored ||
         (gate && is_regression(gate->change));
}

std::string RunContext::hardware() const {
  std::string text = fmt::format("{}, {} thread{}", cpu, threads, threads == 1 ? "" : "s");
  for (const std::string& device : devices) {
    if (device.find(cpu) == std::string::npos) text += ", " + device;
  }
  return text;
}

int64_t RunResult::count(Status status) const {
  return std::ranges::count(cases, status, &CaseResult::status);
}

bool RunResult::fails() const { return std::ranges::any_of(cases, &CaseResult::fails); }

std::optional<std::string> RunResult::shortfall() const {
  if (!context.complete) return "the run was stopped before its last case";
  if (std::ranges::none_of(cases, was_judged))
    return "no case ran" + (cases.empty() ? "" : ": " + cases.front().reason);
  for (const auto& asked : context.asked_for) {
    const std::vector<std::string>& names = asked.second;
    const auto ran = [&](const CaseResult& result) {
      return result.status != Status::unsupported && std::ranges::count(names, result.backend) > 0;
    };
    if (!names.empty() && std::ranges::none_of(cases, ran))
      return asked.first + " ran no case" + first_reason(*this, names.front());
  }
  for (const std::string& backend : context.backends) {
    if (!backend.ends_with("@baseline")) continue;
    if (!gate_has_a_pair(*this, backend, backend.substr(0, backend.rfind('@')))) {
      return fmt::format("the gate judged nothing, since {} ran no case beside the new kernels{}",
                         backend, first_reason(*this, backend));
    }
  }
  return std::nullopt;
}

}  // namespace plumbline
