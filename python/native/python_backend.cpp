#include "python/native/python_backend.h"

#include <nanobind/ndarray.h>
#include <nanobind/stl/optional.h>
#include <nanobind/stl/string.h>
#include <nanobind/stl/string_view.h>
#include <nanobind/stl/vector.h>

#include <array>
#include <type_traits>

#include "harness/backends/plugin_backend.h"
#include "harness/backends/plugin_op.h"
#include "harness/base/rounding_names.h"
#include "harness/sweep/case_runner.h"
#include "python/native/emulating_host.h"

namespace nb = nanobind;

namespace plumbline {
namespace {

nb::object torch_tensor(const TensorView& view, bool cuda) {
  if (view.dtype == DType::f8) {
    // torch had the dtype long before its DLPack import did.
    TensorView bytes = view;
    bytes.dtype = DType::u8;
    return torch_tensor(bytes, cuda)
        .attr("view")(nb::module_::import_("torch").attr("float8_e4m3fn"));
  }
  const std::vector<size_t> shape(view.dims().begin(), view.dims().end());
  const DLDataType dtype = dlpack_dtype(view.dtype);
  return nb::ndarray<nb::pytorch>(view.data, view.rank, shape.data(), nb::handle(),
                                  view.strides.data(), {dtype.code, dtype.bits, dtype.lanes},
                                  cuda ? kDLCUDA : kDLCPU)
      .cast(nb::rv_policy::reference);
}

// The op's scalars, and each tensor that it has as spell(view).
nb::dict operands_of(const Op& op, const auto& spell) {
  nb::dict operands;
  for_each_tensor(op, [&](std::string_view name, const TensorView& view, Role) {
    operands[nb::cast(name)] = spell(view);
  });
  for_each_scalar(op, [&]<class Scalar>(std::string_view name, Scalar value) {
    if constexpr (std::is_same_v<Scalar, Activation>) {
      operands[nb::cast(name)] = kActivationNames.at(static_cast<size_t>(value));
    } else if constexpr (std::is_same_v<Scalar, FormatId>) {
      if (value != FormatId::implied) operands[nb::cast(name)] = format_of(value).name;
    } else if constexpr (std::is_enum_v<Scalar>) {
      operands[nb::cast(name)] = static_cast<int>(value);
    } else {
      operands[nb::cast(name)] = value;
    }
  });
  return operands;
}

class PythonKernel : public Kernel {
 public:
  explicit PythonKernel(const nb::object& kernel) : kernel_(kernel), run_(kernel.attr("run")) {}

  KernelInfo info() const override {
    return {.name = nb::cast<std::string>(kernel_.attr("name")),
            .rounding = parse_rounding(nb::cast<std::string>(kernel_.attr("rounding")))};
  }
  void prepare() override { call_python(kernel_.attr("prepare")); }
  void run(void*) override { call_python(run_); }
  void collect() override { call_python(kernel_.attr("collect")); }

 private:
  nb::object kernel_;
  nb::object run_;
};

class PythonBackend : public Backend {
 public:
  explicit PythonBackend(nb::handle backend)
      : backend_(nb::borrow(backend)), cuda_(flag("cuda")), device_(open_plugin_device(cuda_)) {
    const auto arch = nb::cast<std::string>(nb::getattr(backend_, "emulated_arch", nb::str("")));
    if (!arch.empty()) device_ = std::make_shared<EmulatingHost>(arch);
  }

  std::string name() const override { return nb::cast<std::string>(backend_.attr("name")); }
  Device& device() override { return *device_; }
  bool is_peer() const override { return flag("peer"); }
  bool runs_whole_layer() const override { return nb::hasattr(backend_, "plan_layer"); }
  bool implements(std::string_view op) const override {
    return nb::cast<bool>(backend_.attr("implements")(op));
  }

  bool needs_finite_slots(std::string_view op) const override {
    return nb::hasattr(backend_, "needs_finite_slots") &&
           nb::cast<bool>(backend_.attr("needs_finite_slots")(op));
  }

  std::optional<std::string> refusal(const Op& op) const override {
    return own_refusal(sliced(op) ? piece_of(op).value() : op);
  }

  std::unique_ptr<Kernel> plan(const Op& op) override {
    if (sliced(op)) return module_of(op).plan_pieces(*this, op);
    return call_python([&] {
      return std::make_unique<PythonKernel>(
          backend_.attr("plan")(name_of(op), torch_operands(op, cuda_), stream()));
    });
  }

  std::unique_ptr<Kernel> plan_layer(const WholeLayer& layer) override {
    return call_python([&] {
      const nb::dict weights;
      for (const auto& [name, view] : layer.weights)
        weights[name.c_str()] = torch_tensor(view, cuda_);
      const nb::dict operands;
      for (const auto& [name, view] : {std::pair{"x", layer.x},
                                       {"out", layer.out},
                                       {"k_cache", layer.k_cache},
                                       {"v_cache", layer.v_cache},
                                       {"positions", layer.positions},
                                       {"inv_freq", layer.inv_freq}}) {
        operands[name] = torch_tensor(view, cuda_);
      }
      operands["kv_len"] = layer.kv_len;
      operands["eps"] = layer.eps;
      return std::make_unique<PythonKernel>(
          backend_.attr("plan_layer")(operands, weights, stream()));
    });
  }

 private:
  std::optional<std::string> own_refusal(const Op& op) const {
    if (!implements(name_of(op))) return "it has no " + std::string(name_of(op)) + " kernel";
    return call_python([&] {
      const nb::dict operands = operands_of(op, [](const TensorView& view) {
        return std::vector(view.dims().begin(), view.dims().end());
      });
      return nb::cast<std::optional<std::string>>(backend_.attr("refusal")(
          name_of(op), name_of(dtype_of(op)), operands, optional_operands_in_use(op)));
    });
  }

  bool flag(const char* name) const { return nb::cast<bool>(backend_.attr(name)); }
  // A peer that takes no lengths is not let off a ragged batch: it gets one sequence at a time.
  bool sliced(const Op& op) const { return piece_of(op) && is_peer() && own_refusal(op); }
  nb::object stream() const {
    return cuda_ ? nb::cast(reinterpret_cast<uintptr_t>(device_->stream())) : nb::none();
  }

  nb::object backend_;
  bool cuda_;
  std::shared_ptr<Device> device_;
};

}  // namespace

nb::dict torch_operands(const Op& op, bool cuda) {
  return operands_of(op, [&](const TensorView& view) { return torch_tensor(view, cuda); });
}

void rethrow_for_harness(nb::python_error& error) {
  if (error.matches(PyExc_KeyboardInterrupt)) throw std::move(error);
  const nb::module_ errors = nb::module_::import_("plumbline._errors");
  if (error.matches(errors.attr("InputError"))) throw InputError(nb::str(error.value()).c_str());
  if (error.matches(nb::module_::import_("plumbline._native").attr("KernelFault"))) {
    throw EmulatedFault(nb::str(error.value()).c_str());
  }
  const auto text = nb::cast<std::string>(errors.attr("describe")(error.value()));
  if (error.matches(PyExc_NotImplementedError)) throw Declined(text);
  throw std::runtime_error(text);
}

std::shared_ptr<Backend> make_python_backend(nb::handle backend) {
  return std::make_shared<PythonBackend>(backend);
}

}  // namespace plumbline
