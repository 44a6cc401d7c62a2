#include "harness/sweep/machine.h"

#include <fmt/format.h>

#include <CLI/CLI.hpp>
#include <memory>

#include "harness/base/atomic_file.h"
#include "harness/cli/flags.h"
#include "harness/report/table.h"
#include "harness/report/text.h"

namespace plumbline {
namespace {

constexpr double kMachineSeconds = 2;

std::string device_text(const DeviceRoofs& device) {
  const std::string title = fmt::format("\n{}: {} free, {} of last-level cache\n", device.info.name,
                                        format_bytes(device.info.memory_bytes),
                                        format_bytes(device.info.last_level_cache_bytes));
  if (!device.info.timed) return title + "  It is emulated, so it has no roofs.\n";
  Table table{{{"roof"}, {"rate", true}, {""}, {"spread", true}, {"best probe"}}};
  for (const MachineRoof& roof : device.roofs) {
    if (roof.reading.rate == 0) continue;
    table.rows.push_back({roof.name + (roof.bandwidth ? " bandwidth" : " peak"),
                          format_number(roof.reading.rate * 1e-9),
                          roof.bandwidth ? "GB/s" : "GFLOP/s", format_percent(roof.reading.spread),
                          roof.reading.probe});
  }
  return title + terminal_table(table) +
         (device.noisy ? "noisy: other work disturbed the probes, so these roofs are low.\n" : "");
}

}  // namespace

Action machine_command(CLI::App& app) {
  const auto selection = std::make_shared<BackendSelection>();
  const auto json = std::make_shared<std::string>();
  add_backend_flags(app, *selection);
  app.add_option("--json", *json, "Write the roofs as JSON")->type_name("FILE");
  return [selection, json](const Invocation&) {
    const Machine machine = measure_machine(*selection, kMachineSeconds);
    if (!json->empty()) write_atomically(*json, machine_json(machine));
    const RunContext& context = machine.context;
    print_result(fmt::format("{}: {} on {}\nplumbline {} at commit {}, built with {}\n",
                             context.host_name, counted(context.threads, "thread"),
                             counted(context.num_cpus, "CPU"), context.version, context.commit,
                             context.compiler));
    for (const DeviceRoofs& device : machine.devices) print_result(device_text(device));
    return kExitOk;
  };
}

}  // namespace plumbline
