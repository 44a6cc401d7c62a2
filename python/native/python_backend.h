#pragma once

#include <nanobind/nanobind.h>

#include <array>
#include <memory>

#include "harness/backends/backend.h"
#include "harness/base/input_error.h"

namespace plumbline {

inline constexpr std::array kActivationNames = {"silu", "gelu_tanh", "gelu_erf", "relu"};

// A plumbline._backend.Operands, whose tensors are views of the op's.
nanobind::dict torch_operands(const Op& op, bool cuda);

// Wraps a plumbline._backend.Backend. The GIL is held for as long as the harness runs.
std::shared_ptr<Backend> make_python_backend(nanobind::handle backend);

// Throws a Python exception as the harness expects it: an InputError as ours, NotImplementedError
// as Declined, the emulator's fault as it was, and any other as one line that says where it was
// raised. KeyboardInterrupt stays what it is.
[[noreturn]] void rethrow_for_harness(nanobind::python_error& error);

auto call_python(const auto& work) {
  try {
    return work();
  } catch (nanobind::python_error& error) {
    rethrow_for_harness(error);
  }
}

}  // namespace plumbline
