#include "harness/cli/rank_flags.h"

#include <CLI/CLI.hpp>

#include "harness/cli/flags.h"

namespace plumbline {

void RankFlags::add_to(CLI::App& app) {
  const std::string group = "Under mpirun, which splits the model among its ranks";
  app.add_option("--all-reduce", all_reduce,
                 "Sum the ranks' parts in fp32, or in the model's dtype with MPI's or NCCL's own")
      ->capture_default_str()
      ->check(CLI::IsMember({"fp32", "model"}))
      ->group(group);
  add_timeout_flag(app, timeout_seconds);
  app.add_flag("--unsplit", unsplit, "Run the whole model in each process, on its own")
      ->group(group);
}

}  // namespace plumbline
