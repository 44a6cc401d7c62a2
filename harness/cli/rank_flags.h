#pragma once

#include <string>

#include "harness/cli/command.h"
#include "harness/ranks/reducing_backend.h"

namespace plumbline {

// --all-reduce, --timeout and --unsplit, for a command that splits a model among mpirun's ranks.
struct RankFlags {
  std::string all_reduce = "fp32";
  double timeout_seconds = 600;
  bool unsplit = false;

  void add_to(CLI::App& app);
  bool wanted() const { return !unsplit && launched_ranks() > 1; }
  ReduceIn reduce_in() const { return all_reduce == "model" ? ReduceIn::model : ReduceIn::fp32; }
};

}  // namespace plumbline
