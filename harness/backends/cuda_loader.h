#pragma once

// The CUDA back ends live in two modules, loaded on demand: linking cuBLASLt would add a tenth of a
// second and 200 MB to every start. They are found in ../lib/plumbline, seen from the folder of the
// program or library that holds this code.

#include <filesystem>
#include <functional>
#include <memory>
#include <optional>
#include <string>
#include <vector>

#include "harness/backends/backend.h"
#include "harness/backends/cuda/module.h"

namespace plumbline {

// Why the GPU back ends cannot run here, or nothing if they can. It asks only the driver.
std::optional<std::string> gpu_absence();

// For nvcc: "90a" on Hopper, the GPU's own on any other, and "80" without one.
std::string gpu_arch();
// The one that plugins are emulated on, given --cuda-arch.
inline std::string plugin_arch(const std::string& arch) { return arch.empty() ? "90a" : arch; }

// Runs before the GPU's module, and with it cuBLASLt, is loaded.
extern std::function<void()> before_gpu_module;

// These throw InputError with the cause if the module or the GPU is absent.
Device& emulated_plugin_device(const std::string& arch);
// As dlopen.
void* open_emulated_library(const std::filesystem::path& library, const std::string& arch);
const CudaModule& cuda_module(bool emulated);
// `name` is cuda, cublaslt or cublaslt-expanded, with or without -emulated; `arch` is 80, 90a or
// empty. Without one, cuda-emulated gives cuda-emulated@sm80 and cuda-emulated@sm90a.
std::vector<std::shared_ptr<Backend>> open_cuda_backends(const std::string& name,
                                                         const std::string& arch);

}  // namespace plumbline
