// What `verify` shares with a PyTorch reference: the dump's containers and name maps, and the
// report.

#include <nanobind/ndarray.h>
#include <nanobind/stl/map.h>
#include <nanobind/stl/optional.h>
#include <nanobind/stl/string.h>
#include <nanobind/stl/string_view.h>
#include <nanobind/stl/vector.h>

#include <algorithm>

#include "harness/base/atomic_file.h"
#include "harness/base/rounding_names.h"
#include "harness/io/name_map.h"
#include "harness/io/tensor_store.h"
#include "harness/models/family.h"
#include "harness/report/verify_report.h"
#include "python/native/bindings.h"

namespace nb = nanobind;

namespace plumbline {
namespace {

struct DumpFile {
  std::shared_ptr<TensorStore> store;
  DumpHeader header;
  NameMap names;

  DumpFile(const std::string& path, const std::optional<std::string>& name_map)
      : store(open_dump_store(path)),
        header(read_dump_attributes(store->attributes, path)),
        names(name_map ? NameMap(*name_map) : NameMap()) {
    header.notes = names.notes();
  }

  // Each one's shape, and its float dtype or an empty text for integers.
  nb::dict arrays() const {
    nb::dict listed;
    for (const auto& [name, array] : store->arrays) {
      if (array.type.kind == ElementType::Kind::other) continue;
      const std::optional<DType> dtype = array.type.float_dtype();
      listed[nb::cast(name)] = nb::make_tuple(array.shape, dtype ? name_of(*dtype) : "");
    }
    return listed;
  }

  nb::ndarray<nb::numpy, double> read(const std::string& name) const {
    auto values = std::make_unique<std::vector<double>>(
        store->read(name, 0, store->arrays.at(name).elements().value_or(0)));
    std::vector<double>& held = *values;
    const nb::capsule owner(values.release(), [](void* own) noexcept {
      delete static_cast<std::vector<double>*>(own);
    });
    return {held.data(), {held.size()}, owner};
  }
};

void start_report(VerifyResult* self, const std::string& model, const std::string& dump,
                  const DumpFile& file, int64_t batch, const std::vector<int64_t>& step_tokens) {
  new (self)
      VerifyResult{.model = model, .dump = dump, .header = file.header, .notes = file.header.notes};
  self->header.batch = batch;
  for (const int64_t tokens : step_tokens) self->header.steps.push_back({.tokens = tokens});
}

// With no verdict it is unchecked.
void add_check(VerifyResult& result, int64_t step, const std::string& tensor,
               const std::string& row, std::optional<int> layer, bool span,
               const std::optional<Verdict>& verdict, const std::string& note) {
  result.checks.push_back({.step = step,
                           .layer = layer.value_or(kNoLayer),
                           .tensor = tensor,
                           .basis = !verdict ? Basis::unchecked
                                    : span   ? Basis::span
                                             : Basis::op,
                           .note = note,
                           .verdict = verdict.value_or(Verdict{}),
                           .row = row});
}

std::vector<std::string> built_in_model_types() {
  std::vector<std::string> types;
  for (const Family& family : families()) {
    for (const Architecture& each : family.architectures) {
      if (each.own_key.empty() && std::ranges::count(types, each.model_type) == 0)
        types.push_back(each.model_type);
    }
  }
  return types;
}

}  // namespace

void bind_dump_verdict(nb::module_& module) {
  nb::class_<DumpFile>(module, "DumpFile")
      .def(nb::init<std::string, std::optional<std::string>>(), nb::arg(), nb::arg().none())
      .def_prop_ro("dtype", [](const DumpFile& file) { return name_of(file.header.dtype); })
      .def_prop_ro("rounding",
                   [](const DumpFile& file) { return rounding_text(file.header.rounding); })
      .def("arrays", &DumpFile::arrays)
      .def("read", &DumpFile::read)
      .def("translate", [](const DumpFile& file, const std::string& name) {
        return file.names.translate(name).name;
      });
  nb::class_<VerifyResult>(module, "VerifyReport")
      .def("__init__", start_report)
      .def("add", add_check, nb::arg(), nb::arg(), nb::arg(), nb::arg().none(), nb::arg(),
           nb::arg().none(), nb::arg())
      .def("blame_last",
           [](VerifyResult& result, int64_t tokens, const Diagnosis& diagnosis,
              const std::string& also) {
             result.first = {result.checks.back(), tokens, diagnosis, also};
           })
      .def_rw("notes", &VerifyResult::notes)
      .def_rw("unknown_tensors", &VerifyResult::unknown_tensors)
      .def_rw("shortfall", &VerifyResult::shortfall)
      .def("json", verify_json)
      .def("html", verify_html)
      .def("terminal", verify_terminal);
  module.def("built_in_model_types", built_in_model_types);
  module.def("require_writable", [](const std::string& path) { require_writable(path); });
  module.def("write_atomically", [](const std::string& path, const std::string& text) {
    write_atomically(path, text);
  });
}

}  // namespace plumbline
