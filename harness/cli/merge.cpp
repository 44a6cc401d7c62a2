#include <CLI/CLI.hpp>
#include <memory>

#include "harness/cli/flags.h"
#include "harness/sweep/result_file.h"

namespace plumbline {

Action merge_command(CLI::App& app) {
  const auto shards = std::make_shared<std::vector<std::string>>();
  const auto outputs = std::make_shared<OutputFlags>();
  app.add_option("shards", *shards, "Each shard's result, or its folder")->required();
  outputs->add_to(app);
  return [shards, outputs](const Invocation&) {
    const RunResult merged = merge_shards({shards->begin(), shards->end()});
    outputs->publish(merged);
    return exit_code(merged.fails(), merged.shortfall());
  };
}

}  // namespace plumbline
