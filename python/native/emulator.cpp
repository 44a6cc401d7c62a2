#include <fmt/format.h>
#include <nanobind/stl/array.h>
#include <nanobind/stl/optional.h>
#include <nanobind/stl/pair.h>
#include <nanobind/stl/string.h>
#include <nanobind/stl/vector.h>

#include "harness/report/counts_table.h"
#include "harness/sweep/result_file.h"
#include "kernels/emulator/binary/cubin.h"
#include "kernels/emulator/machine/tally.h"
#include "kernels/emulator/module.h"
#include "kernels/emulator/tensor_map.h"
#include "python/native/bindings.h"

namespace nb = nanobind;

namespace plumbline {
namespace {

const emulator::Chip& chip_of(int arch) { return arch == 80 ? emulator::kA100 : emulator::kH100; }

std::string_view view_of(const nb::bytes& bytes) { return {bytes.c_str(), bytes.size()}; }

std::span<std::byte> host_span(uint64_t address, size_t bytes) {
  return {std::bit_cast<std::byte*>(address), bytes};
}

// Gives a variable another value for as long as the result lives.
template <class T>
std::shared_ptr<void> replaced(T& variable, T value) {
  return {nullptr, [&variable, before = std::exchange(variable, std::move(value))](void*) {
            variable = before;
          }};
}

class EmulatedKernel {
 public:
  EmulatedKernel(int arch, const std::string& ptx, const nb::bytes& cubin, const std::string& name)
      : chip_(chip_of(arch)),
        module_(chip_, ptx, std::string(view_of(cubin))),
        program_(module_.kernel(name)) {}

  void launch(const std::vector<nb::bytes>& arguments, const emulator::Dim3& grid, int64_t threads,
              int64_t cluster, int64_t shared_bytes, bool cooperative, bool counted,
              const nb::callable& find_memory) const {
    std::vector<const void*> values;
    values.reserve(arguments.size());
    for (const nb::bytes& argument : arguments) values.push_back(argument.data());
    if (!std::ranges::equal(arguments, program_.parameters, [](auto& given, auto& wanted) {
          return std::cmp_greater_equal(given.size(), wanted.bytes);
        })) {
      throw emulator::Refusal("the arguments of " + program_.name + " are not those of its PTX");
    }
    std::vector<std::shared_ptr<void>> pins;
    const auto finding = replaced(
        emulator::on_unknown_address, {[&](uint64_t address) {
          const auto found =
              nb::cast<std::optional<std::pair<uint64_t, size_t>>>(find_memory(address));
          if (found)
            pins.push_back(emulator::pin_host(host_span(found->first, found->second), "a tensor"));
        }});
    const auto paused = counted ? nullptr : replaced(emulator::open_counts, {});
    emulator::run_kernel(chip_, program_,
                         {.grid = grid,
                          .block = {threads, 1, 1},
                          .cluster = {cluster, 1, 1},
                          .shared_bytes = shared_bytes,
                          .cooperative = cooperative,
                          .repeats_stores = true},
                         values.data());
  }

 private:
  const emulator::Chip& chip_;
  emulator::Module module_;
  const emulator::Program& program_;
};

struct GlobalMemory {
  emulator::DevicePointer pointer;
};

struct OpenCounting {
  std::unique_ptr<emulator::Counting> open = std::make_unique<emulator::Counting>();
  emulator::Counts closed;

  const emulator::Counts& counts() const { return open ? open->counts : closed; }
};

nb::bytes encode_tensor_map(uint64_t address, uint32_t type, const std::vector<uint64_t>& sizes,
                            const std::vector<uint64_t>& byte_strides,
                            const std::vector<uint32_t>& box, uint32_t swizzle,
                            bool fills_with_nan) {
  if (box.size() != sizes.size() || byte_strides.size() + 1 != sizes.size()) {
    throw emulator::Fault("a tensor descriptor's shape, strides and block differ in rank");
  }
  const emulator::TensorMap map = emulator::make_tensor_map({.address = address,
                                                             .type = type,
                                                             .sizes = sizes,
                                                             .byte_strides = byte_strides.data(),
                                                             .box = box.data(),
                                                             .swizzle = swizzle,
                                                             .fills_with_nan = fills_with_nan});
  return nb::bytes(&map, sizeof(map));
}

void translate_refusal(const std::exception_ptr& thrown, void*) {
  try {
    std::rethrow_exception(thrown);
  } catch (const emulator::Refusal& refusal) {
    PyErr_SetString(PyExc_NotImplementedError, refusal.what());
  }
}

}  // namespace

void bind_emulator(nb::module_& module) {
  using namespace nb::literals;
  nb::set_leak_warnings(false);  // Triton keeps its kernels past the interpreter's end
  const nb::exception<emulator::Fault> fault(module, "KernelFault", PyExc_RuntimeError);
  nb::register_exception_translator(translate_refusal);

  nb::class_<emulator::Chip>(module, "Chip")
      .def_ro("arch", &emulator::Chip::arch)
      .def_ro("name", &emulator::Chip::name)
      .def_ro("multiprocessors", &emulator::Chip::multiprocessors)
      .def_ro("shared_bytes", &emulator::Chip::shared_bytes);
  module.def("chip_of", chip_of);
  module.def("machine_code_of", [](const nb::bytes& cubin, const std::string& name) {
    const auto code =
        emulator::machine_code_of(view_of(cubin), name).value_or(emulator::MachineCode{});
    return std::pair(code.registers, code.stack_bytes);
  });
  nb::class_<EmulatedKernel>(module, "EmulatedKernel")
      .def(nb::init<int, const std::string&, const nb::bytes&, const std::string&>())
      .def("launch", &EmulatedKernel::launch, "arguments"_a, "grid"_a, "threads"_a, "cluster"_a,
           "shared_bytes"_a, "cooperative"_a, "counted"_a, "find_memory"_a);

  nb::class_<GlobalMemory>(module, "GlobalMemory").def_prop_ro("address", [](GlobalMemory& memory) {
    return emulator::address_of(memory.pointer.get());
  });
  module.def("allocate_global", [](int64_t bytes, const std::string& name) {
    return GlobalMemory{emulator::allocate_global(bytes, name)};
  });
  module.def("map_global", [](uint64_t address, size_t bytes, const std::string& name) {
    return GlobalMemory{emulator::map_global(host_span(address, bytes), name)};
  });
  module.def("make_tensor_map", encode_tensor_map);

  nb::class_<OpenCounting>(module, "Counting")
      .def(nb::init<>())
      .def("close",
           [](OpenCounting& counting) {
             counting.closed = counting.counts();
             counting.open.reset();
           })
      .def("json", [](const OpenCounting& counting) { return counts_json(counting.counts()); })
      .def("table",
           [](const OpenCounting& counting) { return counts_terminal(counting.counts()); });
}

}  // namespace plumbline
