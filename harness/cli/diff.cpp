#include "harness/verify/diff.h"

#include <CLI/CLI.hpp>
#include <memory>

#include "harness/cli/flags.h"
#include "harness/report/verify_report.h"

namespace plumbline {

Action diff_command(CLI::App& app) {
  struct Flags {
    std::string a, b, json;
    DumpOptions options_a, options_b;
    bool all = false;
  };
  const auto flags = std::make_shared<Flags>();
  app.add_option("A", flags->a, "A dump")->required();
  app.add_option("B", flags->b, "Another, of the same tokens")->required();
  add_names_flag(app, "--names-a", flags->options_a.names, "A's");
  app.add_option("--names-b", flags->options_b.names, "Map B's")->type_name("MAP");
  app.add_flag("--all", flags->all, "List every tensor of every step");
  app.add_option("--json", flags->json, "Write every difference as JSON")->type_name("FILE");
  return [flags](const Invocation&) {
    const std::unique_ptr<Dump> a = open_dump(flags->a, flags->options_a);
    const std::unique_ptr<Dump> b = open_dump(flags->b, flags->options_b);
    for (const Dump* dump : {a.get(), b.get()})
      std::ranges::for_each(dump->header().notes, print_note);
    const DumpDiff diff = diff_dumps(*a, *b);
    publish(flags->json, diff_json(diff), diff_terminal(diff, flags->all));
    return exit_code(diff.divergence.has_value(), diff.shortfall);
  };
}

}  // namespace plumbline
