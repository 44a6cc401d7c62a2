#include <CLI/CLI.hpp>
#include <memory>

#include "harness/base/input_error.h"
#include "harness/cli/flags.h"
#include "harness/trial/check/edge_cases.h"

namespace plumbline {

std::vector<Case> CaseFlags::cases_to_check() const {
  CaseFlags flags = *this;
  std::vector<std::string> pinned;
  if (!flags.model.empty()) pinned = model_axes();
  for (const std::string& set : flags.overrides.sets)
    pinned.push_back(CLI::detail::trim_copy(set.substr(0, set.find('='))));
  // The filter is for the cases that will run, not for those that they derive from.
  const std::string pattern = std::exchange(flags.overrides.filter, "");
  std::vector<Case> cases = check_cases(flags.cases(), pinned, name_filter(pattern));
  if (cases.empty()) throw InputError("--filter '" + pattern + "' matches no case");
  return cases;
}

Action check_command(CLI::App& app) {
  const auto flags = std::make_shared<SweepFlags>();
  const auto replay = std::make_shared<std::string>();
  flags->add_to(app);
  app.add_option("--case", *replay, "Run just this case, as a failure's replay line gives it")
      ->type_name("CASE")
      ->excludes("--suite", "--set", "--model", "--filter");
  return [flags, replay](const Invocation& invocation) {
    flags->plan.timed = false;
    flags->plan.cases =
        replay->empty() ? flags->cases.cases_to_check() : std::vector{parse_case(*replay)};
    return flags->run(invocation);
  };
}

}  // namespace plumbline
