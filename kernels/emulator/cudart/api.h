#pragma once

// What the files of this folder share.

#include <cuda_runtime_api.h>

#include <exception>
#include <map>
#include <string>
#include <string_view>
#include <type_traits>

#include "kernels/emulator/cudart/stand_in.h"
#include "kernels/emulator/errors.h"
#include "kernels/emulator/module.h"

namespace plumbline::emulator {

struct RuntimeState {
  Chip chip = kH100;
  cudaError_t last_error = cudaSuccess;
  std::exception_ptr failure;
  std::string failure_text;
};
// Made on first use, since kernels register before main(), and never destroyed.
RuntimeState& runtime_state();

// Keeps the exception in flight, and gives the error for it.
cudaError_t note_failure();

// Makes a function of the runtime of a lambda, which may throw, and may return an error.
template <class Function, class = decltype(&Function::operator())>
struct Guarded;

template <class Function, class Result, class... Args>
struct Guarded<Function, Result (Function::*)(Args...) const> {
  static cudaError_t call(Args... args) {
    if (runtime_state().failure) return cudaErrorLaunchFailure;
    cudaError_t status = cudaSuccess;
    try {
      if constexpr (std::is_void_v<Result>) {
        Function()(args...);
      } else {
        status = Function()(args...);
      }
    } catch (...) {
      status = note_failure();
    }
    if (status != cudaSuccess) runtime_state().last_error = status;
    return status;
  }
};

class RuntimeFunctions {
 public:
  // Names are separated by spaces. One function may serve callers that pass more arguments.
  template <class Function>
  void add(std::string_view names, Function /*function*/) {
    add_unguarded(names, &Guarded<Function>::call);
  }
  template <class Function>
  void add_unguarded(std::string_view names, Function* function) {
    add_address(names, reinterpret_cast<void*>(function));
  }
  // Or null.
  void* find(std::string_view name) const;

 private:
  void add_address(std::string_view names, void* function);

  std::map<std::string, void*, std::less<>> by_name_;
};

const RuntimeFunctions& runtime_functions();
void add_registration_functions(RuntimeFunctions& functions);
void add_launch_functions(RuntimeFunctions& functions);
void add_memory_functions(RuntimeFunctions& functions);
void add_device_functions(RuntimeFunctions& functions);

struct DeviceVariable {
  std::byte* address;
  size_t bytes;
};
DeviceVariable registered_variable(const void* shadow);

// What cudaFuncSetAttribute has allowed the kernel, in bytes of dynamic shared memory.
std::optional<int64_t>& shared_opt_in(const void* function);

}  // namespace plumbline::emulator
