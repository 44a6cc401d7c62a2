#include "kernels/emulator/cudart/api.h"

#include <new>
#include <sstream>
#include <utility>

namespace plumbline::emulator {
namespace {

cudaError_t peek_at_error() {
  return runtime_state().failure ? cudaErrorLaunchFailure : runtime_state().last_error;
}

cudaError_t take_error() {
  const cudaError_t error = peek_at_error();
  runtime_state().last_error = cudaSuccess;
  return error;
}

// A program that prints the error and exits still shows the fault.
const char* error_text(cudaError_t error) {
  if (error == cudaErrorLaunchFailure) return runtime_state().failure_text.c_str();
  if (error == cudaErrorMemoryAllocation) return "out of memory";
  return error == cudaSuccess ? "no error" : "invalid argument";
}

const char* error_name(cudaError_t error) {
  if (error == cudaErrorLaunchFailure) return "cudaErrorLaunchFailure";
  if (error == cudaErrorMemoryAllocation) return "cudaErrorMemoryAllocation";
  return error == cudaSuccess ? "cudaSuccess" : "cudaErrorInvalidValue";
}

}  // namespace

RuntimeState& runtime_state() {
  static RuntimeState& state = *new RuntimeState;
  return state;
}

void use_chip(const Chip& chip) { runtime_state().chip = chip; }

cudaError_t note_failure() {
  try {
    throw;
  } catch (const std::bad_alloc&) {
    return cudaErrorMemoryAllocation;
  } catch (const std::exception& error) {
    runtime_state().failure = std::current_exception();
    runtime_state().failure_text = error.what();
    return cudaErrorLaunchFailure;
  }
}

void rethrow_failure() {
  if (!runtime_state().failure) return;
  runtime_state().last_error = cudaSuccess;
  std::rethrow_exception(std::exchange(runtime_state().failure, nullptr));
}

void RuntimeFunctions::add_address(std::string_view names, void* function) {
  std::istringstream words{std::string(names)};
  for (std::string name; words >> name;) by_name_[name] = function;
}

void* RuntimeFunctions::find(std::string_view name) const {
  // The forms for a default stream of each thread.
  if (name.ends_with("_ptsz") || name.ends_with("_ptds")) name.remove_suffix(5);
  const auto found = by_name_.find(name);
  return found == by_name_.end() ? nullptr : found->second;
}

const RuntimeFunctions& runtime_functions() {
  static const RuntimeFunctions kFunctions = [] {
    RuntimeFunctions functions;
    functions.add_unguarded("cudaPeekAtLastError", peek_at_error);
    functions.add_unguarded("cudaGetLastError", take_error);
    functions.add_unguarded("cudaGetErrorString", error_text);
    functions.add_unguarded("cudaGetErrorName", error_name);
    add_registration_functions(functions);
    add_launch_functions(functions);
    add_memory_functions(functions);
    add_device_functions(functions);
    return functions;
  }();
  return kFunctions;
}

}  // namespace plumbline::emulator
