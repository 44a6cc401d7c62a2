// Times a plumbline._problem.Contest as a sweep's one case, with the same rounds, roofs and pages.

#include <nanobind/stl/pair.h>
#include <nanobind/stl/string.h>
#include <nanobind/stl/tuple.h>
#include <nanobind/stl/vector.h>

#include "harness/backends/plugin_backend.h"
#include "harness/cli/flags.h"
#include "harness/sweep/machine.h"
#include "python/native/bindings.h"
#include "python/native/in_process.h"
#include "python/native/python_backend.h"

namespace nb = nanobind;

namespace plumbline {
namespace {

class ModuleTrial : public Trial {
 public:
  explicit ModuleTrial(const nb::object& entrant) : entrant_(entrant), run_(entrant.attr("run")) {}

  std::string kernel() const override { return nb::cast<std::string>(entrant_.attr("name")); }
  int64_t state_bytes() const override { return 0; }
  Finding check() override { return finding_of("check"); }
  void prepare_timing() override { call_python(entrant_.attr("prepare_timing")); }
  int64_t copies() const override { return nb::cast<int64_t>(entrant_.attr("copies")); }
  int64_t refresh() override { return nb::cast<int64_t>(call_python(entrant_.attr("refresh"))); }
  void run() override { call_python(run_); }
  Finding check_timed() override { return finding_of("check_timed"); }

 private:
  Finding finding_of(const char* method) const {
    const auto [status, over_budget, reason, causes] =
        nb::cast<std::tuple<std::string, double, std::string, std::vector<std::string>>>(
            call_python(entrant_.attr(method)));
    if (status == "not judged") throw Declined(reason);
    return {status == "passed", over_budget, reason, causes};
  }

  nb::object entrant_;
  nb::object run_;
};

class ModuleWorkload : public Workload {
 public:
  explicit ModuleWorkload(nb::object contest) : contest_(std::move(contest)) {}

  std::optional<std::string> refusal(Backend& /*backend*/) const override { return std::nullopt; }
  Work work() override {
    const auto [flops, read, written] =
        nb::cast<std::tuple<double, double, double>>(contest_.attr("work"));
    return {flops, read, written};
  }
  std::unique_ptr<Trial> trial(Backend& backend) override {
    return std::make_unique<ModuleTrial>(contest_.attr("entrants")[backend.name().c_str()]);
  }

 private:
  nb::object contest_;
};

// `files` are those of --json, --out, --junit and --markdown. Returns the exit code.
int run_problem(const nb::object& contest, const std::string& name, const std::string& dtype,
                const std::string& command, uint64_t seed, double seconds,
                const std::vector<std::string>& files) {
  const OutputFlags outputs{files.at(0), files.at(1), files.at(2), files.at(3)};
  outputs.require_writable();
  std::vector<SelectedBackend> selected;
  for (const nb::handle entrant : nb::cast<nb::dict>(contest.attr("entrants")).values()) {
    const std::shared_ptr<Backend> backend = make_python_backend(entrant);
    selected.push_back({backend, backend->name()});
  }
  const RetainedHeap heap;
  ModuleWorkload workload(contest);
  const Case c{name, std::string(kUsersOwnWorkload), {{"dtype", dtype}}};
  RunResult run =
      run_in_process({c}, selected, {.seed = seed, .limits = {.seconds = seconds}}, &workload);
  run.context.command = command;
  run.context.seed = seed;
  run.context.threads = host_threads();
  for (const SelectedBackend& each : selected) {
    run.context.backends.push_back(each.name);
    if (!each.is_peer()) run.context.asked_for[each.name] = {each.name};
  }
  outputs.publish(run);
  return exit_code(run.fails(), run.shortfall());
}

}  // namespace

void bind_problem(nb::module_& module) {
  module.def("run_problem", run_problem);
  module.def("cache_bytes",
             [](bool cuda) { return open_plugin_device(cuda)->info().last_level_cache_bytes; });
  module.def("free_memory", [] { return open_plugin_device(false)->info().memory_bytes; });
}

}  // namespace plumbline
