#include <CLI/CLI.hpp>
#include <memory>

#include "harness/base/atomic_file.h"
#include "harness/cli/command.h"
#include "harness/report/progress.h"
#include "harness/report/reports.h"

namespace plumbline {

Action selftest_command(CLI::App& app) {
  struct Flags {
    int64_t seed = 1;
    int64_t seeds = 1;
    bool all = false;
    bool every_case = false;
    std::string op;
    std::string json;
  };
  const auto flags = std::make_shared<Flags>();
  app.add_option("--seed", flags->seed, "The first seed")
      ->capture_default_str()
      ->check(CLI::Range(int64_t{0}, int64_t{1} << 53).description(""));
  app.add_option("--seeds", flags->seeds, "How many seeds")
      ->capture_default_str()
      ->check(CLI::Range(1, 10000));
  app.add_option("--op", flags->op, "Only this op's kernels")->type_name("NAME");
  app.add_flag("--all", flags->all, "List every bug, with the rules that caught it");
  app.add_flag("--every-case", flags->every_case,
               "Diagnose every wrong case of each bug, not two of them");
  app.add_option("--json", flags->json, "Write every kernel's score as JSON")->type_name("FILE");
  return [flags](const Invocation&) {
    if (!flags->json.empty()) require_writable(flags->json);
    const SelftestResult result =
        run_selftest(flags->seed, flags->seeds, flags->every_case, flags->op,
                     std::bind_front(&ProgressBar::show, std::make_shared<ProgressBar>()));
    publish(flags->json, selftest_json(result), selftest_terminal(result, flags->all));
    return result.passed() ? kExitOk : kExitFailed;
  };
}

}  // namespace plumbline
