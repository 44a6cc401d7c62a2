#include <nanobind/nanobind.h>
#include <nanobind/stl/pair.h>
#include <nanobind/stl/string.h>
#include <nanobind/stl/string_view.h>
#include <nanobind/stl/vector.h>
#include <omp.h>

#include <optional>

#include "harness/backends/cuda_loader.h"
#include "harness/backends/plugin_backend.h"
#include "harness/backends/registry.h"
#include "harness/base/rounding_names.h"
#include "harness/cli/bench_main.h"
#include "harness/cli/flags.h"
#include "harness/cli/generate.h"
#include "harness/sweep/result_file.h"
#include "harness/sweep/worker.h"
#include "kernels/api/formats/format_table.h"
#include "python/native/bindings.h"
#include "python/native/in_process.h"
#include "python/native/python_backend.h"

namespace nb = nanobind;

namespace plumbline {
namespace {

// Looked up at each use: the harness's tables outlive the interpreter, so they hold no objects.
nb::object call_registry(const char* function, const auto&... arguments) {
  return call_python(
      [&] { return nb::module_::import_("plumbline._registry").attr(function)(arguments...); });
}

void register_python_backend(const std::string& name, const std::string& summary) {
  register_backend({name, summary},
                   [name] { return make_python_backend(call_registry("open_backend", name)); });
}

// Each of `backends` is a name or a plumbline._backend.Backend.
std::vector<SelectedBackend> select_backends(const nb::list& backends,
                                             const std::string& fallback) {
  std::vector<SelectedBackend> selected;
  for (const nb::handle given : backends) {
    if (nb::isinstance<nb::str>(given)) {
      for (const SelectedBackend& named :
           open_selection({.names = {nb::cast<std::string>(given)}})) {
        selected.push_back(named);
      }
    } else {
      const std::shared_ptr<Backend> backend = make_python_backend(given);
      selected.push_back({backend, backend->name()});
    }
  }
  for (SelectedBackend& backend : selected) backend.fallback = fallback;
  return selected;
}

std::string run_suites(const nb::list& backends, const std::string& fallback,
                       const std::vector<std::string>& suites, const std::string& model,
                       const std::vector<std::string>& sets, uint64_t seed, double seconds) {
  const CaseFlags flags{.suites = suites, .model = model, .overrides = {.sets = sets}};
  const CaseRequest request{.seed = seed, .timed = seconds > 0, .limits = {.seconds = seconds}};
  std::optional<RetainedHeap> heap;
  if (request.timed) heap.emplace();
  return result_json(run_in_process(request.timed ? flags.cases() : flags.cases_to_check(),
                                    select_backends(backends, fallback), request));
}

int run_command(const std::vector<std::string>& args,
                const std::vector<std::string>& self_command) {
  std::optional<RetainedHeap> heap;
  if (args == std::vector<std::string>{kWorkerArgument}) heap.emplace();
  return bench_main(args, self_command);
}

std::pair<std::string, std::string> generate_with_text(const std::vector<std::string>& args,
                                                       const nb::callable& on_token,
                                                       const nb::callable& decode) {
  const GenerateOutput output = generate_from_arguments(
      args, {[&](int64_t sequence, int32_t token) { on_token(sequence, token); },
             [&](const std::vector<int32_t>& ids) { return nb::cast<std::string>(decode(ids)); }});
  return {output.summary, output.json};
}

// For each op: the names of its input tensors, of its scalars, of its outputs, and of the inputs
// that are weights.
template <class... Kinds>
nb::dict fields_of(const std::variant<Kinds...>&) {
  nb::dict ops;
  const auto add = [&](auto op) {
    nb::list inputs, scalars, outputs, weights;
    op.tensors(op, [&](std::string_view name, const TensorView&, Role role) {
      (role == Role::output ? outputs : inputs).append(name);
      if (role == Role::weight) weights.append(name);
    });
    op.scalars(op, [&](std::string_view name, const auto&) { scalars.append(name); });
    ops[nb::cast(op.kName)] = nb::make_tuple(inputs, scalars, outputs, weights);
  };
  (add(Kinds{}), ...);
  return ops;
}

void translate_input_error(const std::exception_ptr& thrown, void*) {
  try {
    std::rethrow_exception(thrown);
  } catch (const InputError& error) {
    const nb::object type = nb::module_::import_("plumbline._errors").attr("InputError");
    PyErr_SetString(type.ptr(), error.what());
  }
}

}  // namespace
}  // namespace plumbline

// NOLINTNEXTLINE(performance-unnecessary-value-param): the signature is nanobind's.
NB_MODULE(_native, module) {
  using namespace plumbline;
  nb::register_exception_translator(translate_input_error);
  set_script_loader([](const std::filesystem::path& file, const BackendOptions& options) {
    return nb::cast<std::vector<std::string>>(
        call_registry("load_script", file.string(), options.emulate, options.cuda_arch));
  });
  before_gpu_module = [] { call_registry("before_gpu_module"); };

  module.def("main", run_command);
  module.def("run_suites", run_suites);
  module.def("generate", generate_with_text);
  module.def("op_fields", [] { return fields_of(Op{}); });
  module.def("quantised_formats", [] {
    std::map<std::string_view, bool> by_columns;
    for (const WeightFormat* format : std::span(kWeightFormats).subspan(1))
      by_columns[format->name] = format->by_columns;
    return by_columns;
  });
  module.def("threads", host_threads);
  module.def("register_backend", register_python_backend);
  module.def("load_plugin", [](const std::string& file) { return load_plugin(file); });
  module.def("set_threads", omp_set_num_threads);
  module.def("rounding_bits",
             [](const std::string& text) { return static_cast<uint64_t>(parse_rounding(text)); });
  bind_noise(module);
  bind_array_verdict(module);
  bind_dump_verdict(module);
  bind_op_verdict(module);
  bind_emulator(module);
  bind_problem(module);
}
